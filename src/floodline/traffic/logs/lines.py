"""A log as blocks of lines, and their cells as numbers and times. A cell that is neither becomes null."""

import csv
import io
import json
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import MappingProxyType
from typing import IO, Any, NamedTuple

import polars as pl

from floodline.errors import InputError
from floodline.tabular.cells import READ_ERRORS, as_number
from floodline.tabular.files import TableFile
from floodline.tabular.header import key, possible_headers
from floodline.tabular.times import time_reader
from floodline.traffic.logs.format import UNREADABLE
from floodline.traffic.record import SECOND

_BLOCK = 1 << 22  # characters; also the longest line
_TIMES_TRIED = 20
_UNSET_FIELD = r"^#unset_field\s(\S+)"  # how Zeek declares what stands for no value
_FIRST_DATE = 10**8  # in seconds; `time_reader` takes no smaller number for a time
_ROUNDED_BY_A_SPREADSHEET = r"(?i)^\d[.,]?\d{0,8}e\+\d+$"


class LineLayout(NamedTuple):
    """A table whose fields are found by the names in its header."""

    lacking: str  # what to call a file that lacks needed fields
    header_pattern: str  # a pattern that only headers show
    fields: Sequence[str]
    needed: Sequence[str]
    aliases: Mapping[str, str] = MappingProxyType({})  # other names of the fields
    without_header: Sequence[str] = ()  # the fields in order, where the format has such a default


@contextmanager
def on_disk(part: TableFile, magic: bytes) -> Iterator[Path]:
    """For a program that reads only plain files."""
    with part.open() as unpacked, part.path.open("rb") as file:
        if re.match(magic, file.read(16)):
            yield part.path.absolute()
            return
        with NamedTemporaryFile() as copy:
            shutil.copyfileobj(unpacked, copy)
            copy.flush()
            yield Path(copy.name)


def line_blocks(part: TableFile) -> Iterator[pl.Series]:
    """Without empty lines."""
    with part.open() as file:
        yield from blocks_of(file, part)


def blocks_of(file: IO[bytes], part: TableFile) -> Iterator[pl.Series]:
    with io.TextIOWrapper(file, "utf-8-sig", "replace") as text:
        while block := text.read(_BLOCK):
            rest = text.readline(_BLOCK)
            if len(rest) == _BLOCK:
                raise InputError(f"{part}: a line is over {_BLOCK >> 20} MB long")
            lines = pl.Series("line", (block + rest).split("\n"), pl.String)
            yield lines.filter(lines.str.contains(r"[^\s,;|\"\x00\x1a]"))


def table_cells(
    part: TableFile, blocks: Iterable[pl.Series], layout: LineLayout, skipped: Counter[str]
) -> Iterator[pl.DataFrame]:
    """The layout's fields as text. Tables that were joined end to end may each have fields of their own."""
    names: Sequence[str] = ()
    separator, unset = "\t", None
    for lines in blocks:
        headers = lines.str.contains(layout.header_pattern).arg_true().to_list()
        if not (names or headers):
            names, separator = layout.without_header, "\t" if lines.str.contains("\t").any() else ","
        for header, end in zip([-1, *headers], [*headers, len(lines)], strict=True):
            if header >= 0:
                names, separator = _read_header(part, lines[header], layout)
            rows = lines[header + 1 : end]
            is_comment = rows.str.contains(r'^[\s"\ufeff]*#(?:[^A-Z]|$)')  # "#REF!" is none
            if names and not is_comment.all():
                cells = split_cells(rows.filter(~is_comment), names, separator, layout.fields, skipped)
                yield cells.select(pl.all().replace(unset, None)) if unset not in (None, "-") else cells
            for declared in rows.filter(is_comment).str.extract(_UNSET_FIELD).drop_nulls():
                unset = declared


def _read_header(part: TableFile, line: str, layout: LineLayout) -> tuple[list[str], str]:
    header = max(possible_headers(io.StringIO(line)), key=lambda header: len(header.names))
    spellings = {key(name): layout.aliases.get(name, name) for name in (*layout.fields, *layout.aliases)}
    names = [spellings.get(name, name) for name in map(key, header.names)]
    if "fields" in names[:1]:
        del names[0]
    while names and not names[-1]:
        names.pop()
    if missing := [name for name in layout.needed if name not in names]:
        raise InputError(f"{part}: {layout.lacking}: {', '.join(missing)}")
    if repeated := [name for name in layout.fields if names.count(name) > 1]:
        raise InputError(f"{part}: more than one field is named {repeated[0]}")
    return names, header.separator


def split_cells(
    rows: pl.Series, names: Sequence[str], separator: str, wanted: Iterable[str], skipped: Counter[str]
) -> pl.DataFrame:
    """A wanted field that is not among `names` is null."""
    if rows.str.contains('"', literal=True).any():
        rows, separator = pl.Series(_unquoted(rows, separator), dtype=pl.String), "\t"
    cells = rows.str.split(separator)
    is_whole = cells.list.len() == len(names)
    if not is_whole.all():
        surplus = cells.list.slice(len(names)).list.join("").str.strip_chars()
        cells = cells.filter((cells.list.len() >= len(names)) & (surplus == ""))
    skipped[UNREADABLE] += len(rows) - len(cells)
    absent = pl.lit(None, pl.String)
    return cells.to_frame("cells").select(
        (pl.col("cells").list.get(names.index(name)) if name in names else absent).alias(name)
        for name in wanted
    )


def _unquoted(rows: Iterable[str], separator: str) -> list[str]:
    """Line by line, so that an open quote spoils no other."""
    return ["\t".join(next(csv.reader([row[: csv.field_size_limit()]], delimiter=separator))) for row in rows]


def json_cells(lines: pl.Series, schema: Mapping[str, Any], skipped: Counter[str]) -> pl.DataFrame:
    """A row for each line that is a JSON object."""
    try:
        cells = _parse_json(lines, schema)
        if cells.height == len(lines):
            return cells
    except READ_ERRORS:
        pass
    valid = pl.Series([*filter(None, map(_respelled, lines))], dtype=pl.String)
    skipped[UNREADABLE] += len(lines) - len(valid)
    return _parse_json(valid, schema)


def json_fields(
    lines: pl.Series, spellings: Mapping[str, Sequence[str]], skipped: Counter[str], unset: str | None = None
) -> pl.DataFrame:
    """Each field as text, from the first of its keys that has a value other than `unset`."""
    cells = json_cells(lines, {key: pl.String for keys in spellings.values() for key in keys}, skipped)
    if unset:
        cells = cells.select(pl.when(pl.all() != unset).then(pl.all()))
    return cells.select(pl.coalesce(keys).alias(name) for name, keys in spellings.items())


def _parse_json(lines: pl.Series, schema: Mapping[str, Any]) -> pl.DataFrame:
    if lines.is_empty():
        return pl.DataFrame(schema=schema)
    return pl.read_ndjson(lines.str.join("\n").item().encode(), schema=schema, ignore_errors=True)


def _respelled(line: str) -> str | None:
    """Strict JSON, without numbers or characters that Python reads and Polars does not."""
    try:
        found = json.loads(line.strip("\ufeff\0"), parse_int=str, parse_float=str, parse_constant=str)
        text = json.dumps(found, ensure_ascii=False).encode(errors="replace").decode()
    except (ValueError, RecursionError):
        return None
    return text if isinstance(found, dict) else None


def number(text: pl.Expr) -> pl.Expr:
    return as_number(text, pl.Float64())


def if_given(text: pl.Expr) -> pl.Expr:
    """A whole number that may be absent. Anything else becomes -1, which no field allows."""
    return pl.when(text.is_not_null()).then(number(text).cast(pl.Int64, strict=False).fill_null(-1))


def nanoseconds(times: pl.Series, *, may_start_at_zero: bool = False) -> pl.Series:
    """Read in the form of the first time that has one clear meaning.

    A device without a clock counts its seconds from 0, and so do the logs of its captures.
    """
    text = pl.col("time").str.replace(",", ".", literal=True)
    frame = times.to_frame("time").select(pl.when(~text.str.contains(_ROUNDED_BY_A_SPREADSHEET)).then(text))
    seconds = number(pl.col("time"))
    is_early = seconds.is_between(0, _FIRST_DATE).fill_null(value=False) & may_start_at_zero
    readers = [pl.when(is_early).then(seconds * SECOND).round().cast(pl.Int64)]
    for sample in frame.filter(~is_early).drop_nulls().head(_TIMES_TRIED).iter_slices(1):
        if (reader := time_reader(pl.col("time"), sample)) is not None:
            readers.append(reader.dt.epoch("ns"))
            break
    return frame.select(pl.coalesce(readers)).to_series()
