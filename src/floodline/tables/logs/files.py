"""Logs and flow tables, each known by its content, as flow records."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

import polars as pl

from floodline.errors import InputError, raise_together
from floodline.read_ahead import read_ahead
from floodline.tables.blocks import SAMPLE_BYTES
from floodline.tables.files import Part
from floodline.tables.flow_table import open_flow_table
from floodline.tables.logs.eve import read_eve
from floodline.tables.logs.records import UNREADABLE, flow_records
from floodline.tables.logs.table import read_table
from floodline.tables.logs.zeek import HEADER_MARK, read_zeek_json, read_zeek_table
from floodline.tables.recognise import NoFlowTableError
from floodline.traffic.record import InputSummary, Rows

Reader: TypeAlias = Callable[[Counter[str]], Iterator[pl.DataFrame]]

_NONE_OF_THESE = (
    "not a pcap or pcapng capture, a Zeek conn.log, a Suricata EVE log or a flow table of a known layout"
)
_SOUND_LINE = (
    "a line needs addresses, ports, counts as plain numbers, and a time such as 2024-05-15T14:50:40Z "
    "or in full seconds since 1970"
)


def read_logs(
    paths: Sequence[Path], summary: InputSummary, progress: Callable[[int, int | None], None] | None = None
) -> Iterator[Rows]:
    """In the files' order. `summary.frames` counts the packets that the records stand for.

    A damaged file is read up to its fault and the others to their ends; InputError then names each.
    """
    faults: list[InputError] = []
    readers = _find_readers(paths, summary.notices, faults)
    sizes, done = {path: path.stat().st_size for path in readers}, 0
    for path, reader in readers.items():
        skipped, unread, before = Counter[str](), Counter[str](), summary.records  # a count for each thread
        is_whole = True
        try:
            for flows in read_ahead(each for each in reader(unread)):
                records = flow_records(flows, skipped)
                summary.records += len(records)
                summary.frames += int(records["packets"].sum(dtype=float))
                yield records
        except InputError as error:
            faults.append(error)
            is_whole = False
        skipped += unread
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
    head = part.head(SAMPLE_BYTES).decode(errors="replace")
    if re.search(r'"event_type"\s*:', head):
        return partial(read_eve, part)
    if re.search(HEADER_MARK, head):
        if not re.search(r"(?i)orig[._ -]?pkts", head) and among_others:
            raise NoFlowTableError(f"{path}: one of Zeek's other logs")
        is_json = re.search(rf'{HEADER_MARK}"\s*:', head)
        return partial(read_zeek_json if is_json else read_zeek_table, part)
    try:
        return partial(read_table, open_flow_table([path]))
    except NoFlowTableError:
        raise NoFlowTableError(f"{path}: {_NONE_OF_THESE}; it begins with {head[:24]!r}") from None
