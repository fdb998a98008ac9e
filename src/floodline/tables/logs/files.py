"""Logs and flow tables, each known by its content, as flow records."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import polars as pl

from floodline.errors import InputError, raise_together
from floodline.read_ahead import read_ahead
from floodline.tables.blocks import SAMPLE_BYTES
from floodline.tables.files import Part
from floodline.tables.flow_table import open_flow_table
from floodline.tables.logs.format import UNREADABLE, Reading
from floodline.tables.logs.formats import FORMATS
from floodline.tables.logs.records import flow_records
from floodline.tables.logs.table import read_table
from floodline.tables.recognise import NoFlowTableError
from floodline.traffic.record import InputSummary, Rows

Reader: TypeAlias = Callable[[Reading], Iterator[pl.DataFrame | Rows]]

_SOUND_LINE = (
    "a line needs addresses, ports, counts as plain numbers, and a time such as 2024-05-15T14:50:40Z "
    "or in full seconds since 1970"
)


def read_logs(
    paths: Sequence[Path],
    summary: InputSummary,
    progress: Callable[[int, int | None], None] | None = None,
    reading: Reading | None = None,
) -> Iterator[Rows]:
    """In the files' order. `summary.frames` counts the packets that the records stand for.

    A damaged file is read up to its fault and the others to their ends; InputError then names each.
    """
    faults: list[InputError] = []
    reading = replace(reading or Reading(), notices=summary.notices)
    readers = _find_readers(paths, summary.notices, faults)
    sizes, done = {path: path.stat().st_size for path in readers}, 0
    for path, reader in readers.items():
        here, ahead = replace(reading, skipped=Counter()), replace(reading, skipped=Counter())  # two threads
        before, is_whole = summary.records, True
        try:
            for flows in read_ahead(each for each in reader(ahead)):
                records = flow_records(flows, here) if isinstance(flows, pl.DataFrame) else flows
                summary.records += len(records)
                summary.frames += int(records["packets"].sum(dtype=float))
                yield records
        except InputError as error:
            faults.append(error)
            is_whole = False
        skipped = here.skipped + ahead.skipped
        summary.skipped = dict(Counter(summary.skipped) + skipped)
        if skipped[UNREADABLE]:
            summary.notices.append(
                f"{path}: {skipped[UNREADABLE]:,} of its lines could not be read: {_SOUND_LINE}"
            )
        elif is_whole and summary.records == before:
            summary.notices.append(f"{path}: holds no flows")
        if progress:
            progress(done := done + sizes[path], sum(sizes.values()))
    raise_together(faults)
    if not summary.records:
        raise InputError("\n".join(summary.notices[-3:]))


def _find_readers(paths: Sequence[Path], notices: list[str], faults: list[InputError]) -> dict[Path, Reader]:
    found: dict[Path, tuple[Path, Reader]] = {}  # a file that is given twice is read once

    def add(path: Path, *, among_others: bool) -> None:
        try:
            found[path.resolve()] = path, _reader_of(path, among_others=among_others)
        except InputError as error:
            if isinstance(error, NoFlowTableError) or not path.is_file():
                raise
            faults.append(error)

    for path in paths:
        if not path.is_dir():
            add(path, among_others=False)
            continue
        files, others = sorted(filter(Path.is_file, path.rglob("*"))), 0
        for file in files:
            try:
                add(file, among_others=True)
            except NoFlowTableError:
                others += 1
        if others == len(files):
            raise InputError(
                f"{path}: no packets found: no file in it is a capture, a flow log or a flow table"
            )
        if others:
            notices.append(f"{path}: passed over {others:,} of {len(files):,} files, which hold no flows")
    return dict(found.values())


def _reader_of(path: Path, *, among_others: bool) -> Reader:
    part = Part(path)
    head = part.head(SAMPLE_BYTES)
    for known in FORMATS:
        if re.search(known.mark, head):
            if among_others and not re.search(known.mark_of_flows, head):
                raise NoFlowTableError(f"{part}: not {known.name}")
            return partial(known.read, part)
    try:
        return partial(read_table, open_flow_table([path]))
    except NoFlowTableError:
        names = ", ".join(dict.fromkeys(known.name for known in FORMATS))
        raise NoFlowTableError(
            f"{part}: not a pcap or pcapng capture, {names} or a flow table of a known layout; "
            f"it begins with {head.decode(errors='replace')[:24]!r}"
        ) from None
