"""What is declared about one layout of flow table."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from floodline.tabular.header import key

LABEL, KIND, TIME = "label", "attack_kind", "time"
ADDRESSES, PORTS = ("source", "destination"), ("source_port", "destination_port")

IDENTIFIES = "identifies the row or the test bed, not the kind of traffic"


def spellings(table: str) -> dict[str, str]:
    """From entries of `name: spelling, spelling`, each on a line or ended by a semicolon."""
    entries = ([*map(str.strip, re.split("[:,]", entry))] for entry in re.split("[;\n]", table))
    return {key(spelling): entry[0] for entry in entries for spelling in entry[1:] or entry if spelling}


class Repair(NamedTuple):
    sentence: str
    columns: Mapping[str, pl.Expr]  # over the columns as the repairs before this one left them


class CellReading(NamedTuple):
    """One of several things that the same header may mean."""

    repair: Repair
    is_impossible: pl.Expr  # true for a row that cannot be, were this reading right


@dataclass(frozen=True, slots=True)
class Dialect:
    name: str
    family: str
    columns: Mapping[str, str]  # the key of each spelling, to its name in the vocabulary
    core: Sequence[str]  # more than half of these must be there
    numbers: Sequence[str]  # the default features
    texts: Sequence[str] = ()
    has_signature: Callable[[list[str]], bool] = lambda keys: True  # tells it from others of that core
    left_out: Mapping[str, str] = field(default_factory=dict)
    fallbacks: Sequence[Repair] = ()  # for files that lack those columns
    repairs: Sequence[Repair] = ()
    readings: Sequence[CellReading] = ()  # the one with the fewest impossible rows, or else the first
    watched: Sequence[str] = ()  # replaced by a repair, but read all the same to count infinities
    bare_header: Sequence[str] = ()  # of files that are published without one
    is_labelled_by_name: bool = False
    also_known_as: Mapping[str, str] = field(default_factory=dict)  # second names, as in `columns`

    def fits(self, names: Sequence[str]) -> bool:
        keys = [*map(key, names)]
        found = {self.columns.get(spelling) for spelling in keys}.intersection(self.core)
        return 2 * len(found) > len(self.core) and self.has_signature(keys)
