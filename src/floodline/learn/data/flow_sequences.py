"""Flows as sequences: each after the flows before it to the same destination. The table is held whole."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta

import numpy as np
import polars as pl

from floodline.errors import InputError
from floodline.learn.data.examples import Examples, Indexes, Layout, examples_first
from floodline.learn.data.gathering import (
    DUPLICATES,
    OTHER_ATTACKS,
    UNLABELLED,
    flow_data,
    is_wanted,
    numbered_labels,
    values_of,
)
from floodline.learn.results import Data
from floodline.tables.dialects.dialect import LABEL, TIME
from floodline.tables.flow_table import FlowTable
from floodline.tables.windows import previous_rows

_DESTINATION = "destination"
MAX_ROWS = 5_000_000

_LONGEST_PAUSE = timedelta(minutes=2)


def sequence_columns(table: FlowTable, columns: Sequence[str]) -> list[str]:
    if not (table.has(TIME) and table.has(_DESTINATION)):
        raise InputError(
            f"{table.files[0]}: sequences of flows need destinations, and times that can be ordered"
        )
    return [*columns, TIME, _DESTINATION]


def load_with_previous(batches: Iterable[pl.DataFrame]) -> tuple[pl.DataFrame, Indexes]:
    """The rows, and for each the one before it."""
    held, count = [], 0
    for batch in batches:
        held.append(batch)
        if (count := count + batch.height) > MAX_ROWS:
            raise InputError(
                f"sequences of flows are limited to {MAX_ROWS:,} rows; give fewer files at a time"
            )
    if not count:
        raise InputError("the input holds no flows")
    rows = pl.concat(held)
    return rows, previous_rows(rows, [_DESTINATION], _LONGEST_PAUSE)


def gather_sequences(
    table: FlowTable, layout: Layout, *, dos_only: bool, distinct: bool
) -> tuple[Examples, Data]:
    """A row that is no example, for its label or as a duplicate, still has its place in the sequences."""
    rows, previous = load_with_previous(table.batches([*sequence_columns(table, layout.columns), LABEL]))
    keys = rows.select(layout.columns).hash_rows(0)
    by_time = rows[TIME].arg_sort(nulls_last=True)
    is_first = pl.DataFrame([keys, rows[LABEL]])[by_time].select(pl.struct(pl.all()).is_first_distinct())
    checks = {
        UNLABELLED: rows[LABEL].is_not_null(),
        OTHER_ATTACKS: is_wanted(rows[LABEL], dos_only=dos_only),
        DUPLICATES: is_first.to_series().gather(by_time.arg_sort()) | (not distinct),
    }
    is_example, left_out = np.ones(rows.height, bool), Counter[str]()
    for reason, passes in checks.items():
        left_out[reason] = int((is_example & ~passes.to_numpy()).sum())
        is_example &= passes.to_numpy()
    values, previous = examples_first(values_of(rows, layout.columns), previous, is_example)
    labels, label_names = numbered_labels(rows[LABEL].filter(is_example))
    examples = Examples(
        layout=layout,
        values=values,
        previous=previous,
        labels=labels,
        label_names=label_names,
        groups=np.unique(keys.to_numpy()[is_example], return_inverse=True)[1],
        times=rows[TIME].filter(is_example).fill_null(strategy="min").cast(pl.Int64).to_numpy(),
    )
    return examples, flow_data([table], layout.columns, labels, label_names, left_out)
