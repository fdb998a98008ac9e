"""Reads labelled window tables into the arrays that training needs."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from floodline.errors import InputError
from floodline.measure.schema import (
    FEATURE_NAMES,
    FEATURE_VERSION,
    FEATURES,
    LABEL_COLUMN,
    ORDINARY_LABEL,
    ROW_COLUMNS,
    Feature,
)
from floodline.tables.cells import PLACE, Cells, scan_cells
from floodline.tables.files import table_files

SCENE, VERSION = "scene", "feature_version"
_REMEDY = "write the table with `floodline windows CAPTURE --labels FILE`"


@dataclass(frozen=True, slots=True)
class WindowTable:
    """The labelled rows of one or more files. Scenes of the same name are one scene, in whichever file."""

    files: tuple[Path, ...]
    values: NDArray[np.float32]  # rows by features, NaN for unknown
    scenes: NDArray[np.intp]  # numbered from 0, in the order of their names
    labels: NDArray[np.intp]  # places in label_names
    label_names: tuple[str, ...]
    unlabelled_rows: int  # left out as ambiguous

    kind = "windows"
    classes = (ORDINARY_LABEL, "attack")
    feature_version = FEATURE_VERSION

    @property
    def features(self) -> tuple[Feature, ...]:
        return FEATURES

    @property
    def attack(self) -> NDArray[np.bool_]:
        return np.array([name != ORDINARY_LABEL for name in self.label_names], np.bool_)[self.labels]


def is_window_table(path: Path) -> bool:
    """Whether this file, or a file in this folder, is a table that `floodline windows` wrote."""
    scans = (
        scan_cells(file, (*ROW_COLUMNS, LABEL_COLUMN)) for file in table_files([path]) if _is_plain(file)
    )
    return any(cells and {SCENE, VERSION} <= set(cells.names) for cells in scans)


def _is_plain(path: Path) -> bool:
    return path.suffix.lower() not in (".gz", ".zst", ".xz", ".bz2", ".zip")


def read_windows(paths: Iterable[Path]) -> WindowTable:
    files = table_files(paths)
    rows = pl.concat(_read_file(file) for file in files)
    labelled = rows.drop_nulls(LABEL_COLUMN)
    numbered = labelled.select(pl.col(SCENE, LABEL_COLUMN).rank("dense").cast(pl.Int64) - 1)
    return WindowTable(
        files=tuple(files),
        values=labelled.select(FEATURE_NAMES).to_numpy(order="c"),
        scenes=numbered[SCENE].to_numpy(),
        labels=numbered[LABEL_COLUMN].to_numpy(),
        label_names=tuple(labelled[LABEL_COLUMN].unique().sort()),
        unlabelled_rows=rows.height - labelled.height,
    )


def _read_file(path: Path) -> pl.DataFrame:
    cells = scan_cells(path, (*ROW_COLUMNS, LABEL_COLUMN))
    if cells is None or not {SCENE, VERSION} <= set(cells.names):
        raise InputError(
            f"{path}: not a window table in Parquet or UTF-8 CSV, with the columns {SCENE} and {VERSION}; "
            f"{_REMEDY}"
        )
    _check_version(cells)  # first, as it explains missing features
    if LABEL_COLUMN not in cells.names:
        raise InputError(f"{path}: the table has no {LABEL_COLUMN} column; {_REMEDY}")
    rows = cells.read(texts=(SCENE, LABEL_COLUMN), numbers=(VERSION, *FEATURE_NAMES))
    rows = rows.with_columns(pl.col(LABEL_COLUMN).str.to_lowercase())
    for name in (SCENE, VERSION):
        if (empty := rows.filter(pl.col(name).is_null())).height:
            raise cells.error(empty[PLACE][0], f"no value for {name}")
    _check_last_label(cells, rows)
    return rows.drop(PLACE, VERSION)


def _check_version(cells: Cells) -> None:
    other = cells.read(texts=(), numbers=(VERSION,)).filter(pl.col(VERSION) != FEATURE_VERSION)
    if other.height:
        raise cells.error(
            other[PLACE][0],
            f"the features are of version {other[VERSION][0]:g}, and this release measures version "
            f"{FEATURE_VERSION}; {_REMEDY}",
        )


def _check_last_label(cells: Cells, rows: pl.DataFrame) -> None:
    """A file cut inside its last cell would turn `benign` into an attack called `beni`."""
    labels = rows[LABEL_COLUMN]
    last = labels[-1] if rows.height else None
    if last and (labels == last).sum() == 1 and labels.str.starts_with(last).sum() > 1:
        raise cells.error(rows[PLACE][-1], f"the label {last!r} is cut short")
