"""The labels file: a CSV of `target,start,end,vector`, one row for each attack."""

import csv
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from floodline.errors import InputError
from floodline.tables.header import column_name, column_places, open_text, read_header
from floodline.tables.times import parse_time
from floodline.traffic.addresses import Network, parse_network

COLUMNS = ("target", "start", "end", "vector")


@dataclass(frozen=True, slots=True)
class Label:
    target: Network
    start: int  # nanoseconds since the epoch
    end: int
    vector: str  # in lower case


def read_labels(path: str | PathLike[str]) -> list[Label]:
    """The attacks in the file's order. A file with a header alone says that there were none."""
    path = Path(path)
    labels = []
    with open_text(path) as file:
        header = read_header(file, COLUMNS)
        if header is None:
            raise InputError(f"{path}: not a labels file: expected a UTF-8 CSV headed {','.join(COLUMNS)}")
        places = column_places(path, header.names, COLUMNS)
        rows = csv.reader(file, delimiter=header.separator, skipinitialspace=True, strict=True)
        try:
            for row in rows:
                cells = [cell.strip() for cell in row]
                if not any(cells) or cells[0].startswith("#") or [*map(column_name, cells)] == header.names:
                    continue
                if any(cells[len(header.names) :]):
                    raise InputError(f"{len(cells)} cells under a header of {len(header.names)}")
                labels.append(_label({name: cells[at] for name, at in places.items() if at < len(cells)}))
        except (InputError, csv.Error) as error:
            raise InputError(f"{path}, line {header.line + rows.line_num}: {error}") from None
    return labels


def _label(row: dict[str, str]) -> Label:
    if empty := [name for name in COLUMNS if not row.get(name)]:
        raise InputError(f"no value for {', '.join(empty)}")
    start, end = parse_time(row["start"]), parse_time(row["end"])
    if end < start:
        raise InputError(f"the end, {row['end']}, is before the start, {row['start']}")
    return Label(parse_network(row["target"]), start, end, row["vector"].lower())
