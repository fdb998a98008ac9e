"""Finds the header of a CSV file as people save it: under a title, with any common separator."""

import csv
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from floodline.errors import InputError

SEPARATORS = ",;\t|"
MAX_HEADER_LINE = 100
MAX_HEADER_LENGTH = 1 << 16


class Header(NamedTuple):
    line: int  # counted from 1
    separator: str
    line_end: str  # its last character
    names: list[str]  # as column_name spells them


def column_name(text: str) -> str:
    """`Feature Version` and `feature_version` are one column."""
    return re.sub(r"[\s_-]+", "_", text.strip().strip('"').lower())


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror or error}") from error
    except csv.Error as error:
        raise InputError(f"{path}: not a CSV file: {error}") from error


def possible_headers(file: TextIO) -> Iterator[Header]:
    """Each of the first lines, split by each separator."""
    lines = iter(lambda: file.readline(MAX_HEADER_LENGTH), "")
    for number, line in enumerate(islice(lines, MAX_HEADER_LINE), start=1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            yield Header(number, separator, "\r" if line.endswith("\r") else "\n", [*map(column_name, cells)])


def read_header(file: TextIO, known: Collection[str]) -> Header | None:
    """Read up to the first line that names more than half of the known columns."""
    headers = possible_headers(file)
    return next((header for header in headers if 2 * len({*known} & {*header.names}) > len(known)), None)


def column_places(path: Path, names: list[str], wanted: Collection[str]) -> dict[str, int]:
    """Where each wanted column is. Each must be there exactly once."""
    if missing := [name for name in wanted if name not in names]:
        raise InputError(f"{path}: missing column{'s' if missing[1:] else ''}: {', '.join(missing)}")
    if repeated := [name for name in wanted if names.count(name) > 1]:
        raise InputError(f"{path}: more than one column is named {repeated[0]}")
    return {name: names.index(name) for name in wanted}


def read_rows(
    path: Path, file: TextIO, header: Header, wanted: Collection[str], take: Callable[[dict[str, str]], None]
) -> None:
    """Pass on the wanted cells of each row but comments and repeated headers. An error gets its line."""
    places = column_places(path, header.names, wanted)
    rows = csv.reader(file, delimiter=header.separator, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if not any(cells) or cells[0].startswith("#") or [*map(column_name, cells)] == header.names:
                continue
            if any(cells[len(header.names) :]):
                raise InputError(f"{len(cells)} cells under a header of {len(header.names)}")
            take({name: cells[at] if at < len(cells) else "" for name, at in places.items()})
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}, line {header.line + rows.line_num}: {error}") from None


def words(text: str) -> list[str]:
    """A long list of names, written as running text."""
    return text.split()


def key(name: str) -> str:
    """`Flow Bytes/s` and `flow_bytes_s` are one column."""
    return re.sub(r"[\W_]", "", name.lower())
