"""What `evaluate` and `score` share: opening tables for a saved model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from floodline.errors import InputError
from floodline.learn.examples import WINDOWS, Indexes
from floodline.measure.flow_schema import FLOW_FEATURE_VERSION
from floodline.model.file import Model
from floodline.tables.files import table_files
from floodline.tables.flow_table import FlowTable, open_flow_table
from floodline.tables.windows import WindowTable, is_window_table, read_windows

_ROWS_AT_A_TIME = 1 << 14  # of sequences, which repeat each row many times


def in_batches(count: int) -> list[Indexes]:
    return np.array_split(np.arange(count), count // _ROWS_AT_A_TIME + 1)


def flow_table_for(
    model: Model, paths: Sequence[Path], *, label: str | None = None, benign: Sequence[str] = ()
) -> FlowTable:
    manifest, first = model.manifest, table_files(paths)[0]
    if is_window_table(first):
        raise InputError(f"{first}: a window table, but {model.path} was trained on flows")
    _check_version(model, FLOW_FEATURE_VERSION)
    table = open_flow_table(
        paths, label=label, benign=benign, expect=manifest.columns, expect_texts=manifest.texts
    )
    if table.family != manifest.family:
        raise InputError(
            f"{first}: its dialect is {table.dialects[0]} ({table.family}), but {model.path} was trained on "
            f"the {manifest.family} dialect, which measures other things"
        )
    return table


def window_table_for(model: Model, paths: Sequence[Path]) -> WindowTable:
    if not is_window_table(first := table_files(paths)[0]):
        raise InputError(f"{first}: not a table of {WINDOWS}, which {model.path} was trained on")
    table = read_windows(paths)
    _check_version(model, table.feature_version)
    if model.manifest.columns != tuple(feature.name for feature in table.features):
        raise InputError(f"{model.path}: its columns are not those of the window table")
    return table


def _check_version(model: Model, version: int) -> None:
    if model.manifest.feature_version != version:
        raise InputError(
            f"{model.path}: trained on version {model.manifest.feature_version} of the features, "
            f"but this Floodline has version {version}; train it again"
        )
