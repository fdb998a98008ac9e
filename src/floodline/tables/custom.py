"""Works out a dialect for a table of the user's own, from one pass over all its rows.

The first rows would not do: such tables are often sorted by label, and a column of zeros may turn to text.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import polars as pl

from floodline.errors import InputError
from floodline.measure.schema import ORDINARY_LABEL
from floodline.tables.attack_names import UNNAMED_ATTACK, label_name
from floodline.tables.dialects.dialect import IDENTIFIES, LABEL, Dialect, spellings
from floodline.tabular.blocks import RowBlocks
from floodline.tabular.cells import as_number, clean_text
from floodline.tabular.header import key

CUSTOM = "custom"
MAX_CATEGORIES = 1000
_FEW = 20

_KEY_COLUMNS = spellings(
    """
    time: time, timestamp, ts, stime, start time, frame time, datetime
    source: source, src, src ip, source ip, saddr, src addr, ip src, ip src host, id orig h
    destination: destination, dst, dst ip, destination ip, daddr, dst addr, ip dst, ip dst host, id resp h
    source_port: source port, src port, sport, tcp srcport, id orig p
    destination_port: destination port, dst port, dport, tcp dstport, id resp p
    """
)
_IDENTIFYING_NAME = re.compile(
    r"(^|[\W_])(u?u?id|idx|index|flowid|(src|dst|source|dest|destination|s|d)(ip|port|addr|mac)|port|ip|mac"
    r"|addr|address|host|timestamp|date|datetime|seq|stream|[sl]time|(start|end)_?time)$|^(unnamed|row$|no\.?$)"
)
_LABEL_NAME = re.compile(
    r"attack|label|threat|malicious|anomal|(^|[\W_])(class|(sub)?category)$|^(type|target)$"
    r"|^(is_?)?(d?dos|benign|normal|intrusion)$"
)
_NAMES_ORDINARY = re.compile(r"(is_?)?(benign|normal|legit(imate)?)")
_IDENTIFYING_VALUE = r"^(\d+(\.\d+){3}|[0-9a-fA-F]*(:[0-9a-fA-F]*){2,}|\d+[-/.]\d+[-/.]\d+([ T].*)?)$"


@dataclass(slots=True)
class _Column:
    cells: int = 0
    words: int = 0  # cells that are no number
    identifying: int = 0  # cells that are an address or a date
    values: set[str] = field(default_factory=set)  # up to a limit
    counts_up: bool = True  # as row numbers do
    is_epoch: bool = True

    def add(self, text: pl.Series, number: pl.Series) -> None:
        text, number = text.drop_nulls(), number.drop_nulls()
        self.cells += len(text)
        self.words += len(text) - len(number)
        if len(text) > len(number):
            self.identifying += int(text.str.contains(_IDENTIFYING_VALUE).sum())
        if len(self.values) <= MAX_CATEGORIES:
            self.values.update(text.unique().head(MAX_CATEGORIES + 1))
        self.counts_up &= (number.diff() == 1).all()
        self.is_epoch &= any(number.is_between(1e9 * unit, 2.2e9 * unit).all() for unit in (1, 1e3, 1e6, 1e9))

    @property
    def is_number(self) -> bool:
        """A stray word among many numbers is a mistake, which reading will name."""
        return not self.words or (100 * self.words < self.cells and len(self.values) > _FEW + self.words)

    def why_left_out(self, name: str) -> str | None:
        if name == LABEL or (_LABEL_NAME.search(name) and len(self.values) <= 5 * _FEW):
            return "seems to be another label"
        if not self.cells:
            return "empty"
        is_serial = not self.words and self.cells > _FEW and (self.counts_up or self.is_epoch)
        is_named = key(name) in _KEY_COLUMNS or _IDENTIFYING_NAME.search(name)
        if is_named or is_serial or 2 * self.identifying > self.words > 0:
            return IDENTIFIES
        if not self.is_number and len(self.values) > min(MAX_CATEGORIES, max(_FEW, self.cells / 2)):
            return "text with too many different values"
        return None


def survey(
    tables: Sequence[RowBlocks],
    label: str | None,
    benign: Sequence[str],
    expect: Sequence[str],
    expect_texts: Collection[str] | None,
) -> Dialect:
    """A model's columns keep the types that they had in training, whatever these rows look like."""
    if expect and expect_texts is not None:
        return _dialect(expect, expect_texts, {})
    columns: dict[str, _Column] = {}
    labels: set[str] = set()
    for rows in tables:
        label_column = next((name for name in rows.names if label and key(name) == key(label)), None)
        names = [name for name in rows.names if name != label_column and (not expect or name in expect)]
        for name in names:
            columns.setdefault(name, _Column())
        for frame in rows.read((), [*names, *filter(None, [label_column])], Counter()):
            texts = frame.select(map(clean_text, names))
            numbers = texts.select(as_number(pl.all(), pl.Float64()))
            for name in names:
                columns[name].add(texts[name], numbers[name])
            if label_column and len(labels) <= MAX_CATEGORIES:
                labels.update(frame[label_column].drop_nulls().unique())
    if not expect:
        _check_labels(tables[0], label, labels, benign)
    whys = {name: column.why_left_out(name) for name, column in columns.items() if name not in expect}
    left_out = {name: why for name, why in whys.items() if why}
    kept = [name for name in columns if name not in left_out]
    return _dialect(kept, [name for name in kept if not columns[name].is_number], left_out)


def _dialect(kept: Sequence[str], texts: Collection[str], left_out: dict[str, str]) -> Dialect:
    return Dialect(
        name="a table of your own",
        family=CUSTOM,
        columns={},
        core=(),
        numbers=[name for name in kept if name not in texts],
        texts=[name for name in kept if name in texts],
        left_out=left_out,
        also_known_as=_KEY_COLUMNS,
    )


def _check_labels(rows: RowBlocks, label: str | None, values: set[str], benign: Sequence[str]) -> None:
    if len(values) > MAX_CATEGORIES:
        raise InputError(f"{rows.part}: {label} has over {MAX_CATEGORIES} values, too many for a label")
    is_flag = {label_name(value) for value in values} <= {ORDINARY_LABEL, UNNAMED_ATTACK, None}
    if is_flag and not benign and _NAMES_ORDINARY.fullmatch(key(label or "")):
        raise InputError(
            f"{rows.part}: by its name, {label} is true for ordinary traffic, where most labels are true "
            f"for attacks ({', '.join(sorted(values))}); name the ordinary value with --benign"
        )
    if values and all(label_name(value, benign) != ORDINARY_LABEL for value in values):
        raise InputError(
            f"{rows.part}: no value of {label} is known to mean ordinary traffic "
            f"({', '.join(sorted(values)[:12])}); name those that do with --benign"
        )
