"""Writes a stream of frames as one CSV or Parquet file, whole or not at all."""

from collections.abc import Iterable, Iterator
from io import BytesIO
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile

import polars as pl
import polars.selectors as cs
from polars.io.plugins import register_io_source

from floodline.errors import InputError
from floodline.output_files import FileKind, check_output, whole_file

CSV, PARQUET = ".csv", ".parquet"
CHUNK_ROWS = 1 << 16  # held in memory at a time
MAX_CHUNK_FRAMES = 1 << 10  # a frame costs memory however few rows it has

# A spreadsheet runs a cell that starts so, unless an apostrophe comes first.
FORMULA_START = r"([=+\-@\t\r])"


def check_table(path: Path, inputs: Iterable[Path | None], *, read_from_folders: bool = True) -> None:
    """`check_output` for a table, whose name says its kind."""
    check_output(path, inputs, _kind_named(path), read_from_folders=read_from_folders)


def write_table(frames: Iterable[pl.DataFrame], path: str | PathLike[str]) -> int:
    """Write frames of one schema, and return the number of rows. An empty frame still gives its header."""
    path = Path(path)
    write = _write_csv if _kind_named(path) is FileKind.CSV else _write_parquet
    with whole_file(path) as draft:
        return write(_chunks(frames), draft)


def _kind_named(path: Path) -> FileKind:
    if kind := {CSV: FileKind.CSV, PARQUET: FileKind.PARQUET}.get(path.suffix.lower()):
        return kind
    raise InputError(f"{path}: the name of a table must end in {CSV} or {PARQUET}")


def _chunks(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The same rows, with small frames joined. There is at least one chunk."""
    held: list[pl.DataFrame] = []
    rows = 0
    for frame in frames:
        if rows >= CHUNK_ROWS:
            yield pl.concat(held)
            held, rows = [], 0
        elif len(held) >= MAX_CHUNK_FRAMES:
            held = [pl.concat(held, rechunk=True)]
        held.append(frame)
        rows += frame.height
    yield pl.concat(held) if held else pl.DataFrame()


def _write_csv(chunks: Iterator[pl.DataFrame], draft: Path) -> int:
    text = (cs.string(include_categorical=True) | cs.by_dtype(pl.Enum)).cast(pl.String)
    rows = 0
    with draft.open("wb") as file:
        for index, chunk in enumerate(chunks):
            inert = chunk.with_columns(text.str.replace(f"^{FORMULA_START}", "'$1"))
            inert.write_csv(file, include_header=index == 0)
            rows += chunk.height
    return rows


def _write_parquet(chunks: Iterator[pl.DataFrame], draft: Path) -> int:
    """Polars cannot append to a Parquet file, so the chunks wait on disk and are then streamed into one.

    Its sink could take them directly, in as little memory, but would make them in a thread of its own.
    Ctrl-C then waits for the next chunk: with a source that stalled for 8 s, it took 8.5 s instead of 0.3 s.
    """
    rows, sizes = 0, []
    with TemporaryFile(dir=draft.parent) as parts:  # it has no name, so even a killed run leaves none
        for chunk in chunks:
            chunk.write_parquet(part := BytesIO(), compression="lz4", statistics=False)
            sizes.append(parts.write(part.getbuffer()))
            rows += chunk.height
        parts.seek(0)
        source = register_io_source(
            lambda *_: (pl.read_parquet(parts.read(size)) for size in sizes), schema=chunk.schema
        )
        try:
            with draft.open("wb") as file:  # Polars takes no path that is not UTF-8
                source.sink_parquet(file, row_group_size=CHUNK_ROWS)
        except pl.exceptions.ComputeError as error:  # how Polars reports a full disk
            raise OSError(str(error)) from error
    return rows
