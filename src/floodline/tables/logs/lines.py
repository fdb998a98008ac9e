"""A log as blocks of lines, and their cells as numbers and times. A cell that is neither becomes null."""

import io
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from floodline.errors import InputError
from floodline.tables.cells import READ_ERRORS, as_number
from floodline.tables.files import Part
from floodline.tables.logs.records import UNREADABLE
from floodline.tables.times import time_reader

_BLOCK = 1 << 22  # characters; also the longest line
_TIMES_TRIED = 20
_ROUNDED_BY_A_SPREADSHEET = r"(?i)^\d[.,]?\d{0,8}e\+\d+$"


def line_blocks(part: Part) -> Iterator[pl.Series]:
    """Without empty lines."""
    with part.open() as file, io.TextIOWrapper(file, "utf-8-sig", "replace") as text:
        while block := text.read(_BLOCK):
            rest = text.readline(_BLOCK)
            if len(rest) == _BLOCK:
                raise InputError(f"{part}: a line is over {_BLOCK >> 20} MB long")
            lines = pl.Series("line", (block + rest).split("\n"), pl.String)
            yield lines.filter(lines.str.contains(r"[^\s,;|\"\x00\x1a]"))


def json_cells(lines: pl.Series, schema: Mapping[str, Any], skipped: Counter[str]) -> pl.DataFrame:
    """A row for each line that is a JSON object."""
    try:
        cells = _parse_json(lines, schema)
        if cells.height == len(lines):
            return cells
    except READ_ERRORS:
        pass
    sound = pl.Series([*filter(None, map(_respelled, lines))], dtype=pl.String)
    skipped[UNREADABLE] += len(lines) - len(sound)
    return _parse_json(sound, schema)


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


def nanoseconds(times: pl.Series) -> pl.Series:
    """Read in the form of the first time that has one clear meaning."""
    text = pl.col("time").str.replace(",", ".", literal=True)
    frame = times.to_frame("time").select(pl.when(~text.str.contains(_ROUNDED_BY_A_SPREADSHEET)).then(text))
    for sample in frame.drop_nulls().head(_TIMES_TRIED).iter_slices(1):
        if (reader := time_reader(pl.col("time"), sample)) is not None:
            return frame.select(reader.dt.epoch("ns")).to_series()
    return pl.Series([None] * len(times), dtype=pl.Int64)
