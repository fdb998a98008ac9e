"""Reads labelled window tables into the arrays that training needs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from floodline.errors import InputError
from floodline.measure.schema import (
    FEATURE_VERSION,
    FEATURES,
    LABEL_COLUMN,
    ROW_COLUMNS,
    SEQUENCE_GAP_SECONDS,
    Feature,
)
from floodline.tabular.cells import PLACE, Cells, scan_cells
from floodline.tabular.files import table_files

SCENE, _TIME, _VERSION = "scene", "time", "feature_version"
FILE = "#file"  # a row's file, by its place among those read
_LANE = (SCENE, "target", "kind")
_REMEDY = "write the table with `floodline windows CAPTURE --labels FILE`"


@dataclass(frozen=True, slots=True)
class WindowTable:
    """The rows of one or more files, in order. Scenes of the same name are one scene, in whichever file."""

    newest_version: ClassVar[int] = FEATURE_VERSION

    files: tuple[Path, ...]
    values: NDArray[np.float32]  # rows by features, NaN for unknown
    keys: pl.DataFrame  # scene, target, kind, time and label; the last is null for an ambiguous row
    previous: NDArray[np.intp]  # the row before each in its lane, or -1
    features: tuple[Feature, ...]  # those that every file has
    versions: tuple[int, ...]  # of each file's features

    @property
    def feature_version(self) -> int:
        return min(self.versions)

    @property
    def oldest_file(self) -> Path:
        return self.files[self.versions.index(self.feature_version)]


def features_of(version: int) -> tuple[Feature, ...]:
    return tuple(feature for feature in FEATURES if feature.version <= version)


def is_window_table(path: Path) -> bool:
    """Whether this file, or a file in this folder, is a table that `floodline windows` wrote."""
    return any(map(_scan_if_windows, filter(_is_plain, table_files([path]))))


def _is_plain(path: Path) -> bool:
    return path.suffix.lower() not in (".gz", ".zst", ".xz", ".bz2", ".zip")


def read_windows(paths: Iterable[Path]) -> WindowTable:
    """Tables of several versions are read as the oldest, whose features they all have."""
    files = table_files(paths)
    scans = [_scan_file(file) for file in files]
    versions = tuple(map(_version_of, scans))
    features = features_of(min(versions))
    names = [feature.name for feature in features]
    rows = pl.concat(
        _read_rows(cells, names).with_columns(pl.lit(number).alias(FILE))
        for number, cells in enumerate(scans)
    )
    time = pl.col(_TIME).str.replace(" ", "T").str.replace(r"(Z|\+00:?00)$", "")
    keys = rows.drop(names).with_columns(time.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", strict=False))
    previous = previous_rows(keys, _LANE, timedelta(seconds=SEQUENCE_GAP_SECONDS))
    values = rows.select(names).to_numpy(order="c")
    return WindowTable(tuple(files), values, keys, previous, features, versions)


def previous_rows(rows: pl.DataFrame, owners: Sequence[str], gap: timedelta) -> NDArray[np.intp]:
    """For each row, the last one before it in time with the same owners, or -1."""
    ordered = rows.select(*owners, _TIME).with_row_index("row").sort(*owners, _TIME, "row")
    follows = pl.all_horizontal(pl.col(owners) == pl.col(owners).shift(), pl.col(_TIME).diff() <= gap)
    found = ordered.select(
        "row", previous=pl.when(follows).then(pl.col("row").cast(pl.Int64).shift()).otherwise(-1)
    )
    return found.sort("row")["previous"].to_numpy()


def _scan_if_windows(path: Path) -> Cells | None:
    cells = scan_cells(path, (*ROW_COLUMNS, LABEL_COLUMN))
    return cells if cells and {SCENE, _VERSION} <= set(cells.names) else None


def _scan_file(path: Path) -> Cells:
    if not (cells := _scan_if_windows(path)):
        raise InputError(
            f"{path}: not a window table in Parquet or UTF-8 CSV, with the columns {SCENE} and {_VERSION}; "
            f"{_REMEDY}"
        )
    return cells


def _read_rows(cells: Cells, names: Sequence[str]) -> pl.DataFrame:
    if LABEL_COLUMN not in cells.names:
        raise InputError(f"{cells.path}: the table has no {LABEL_COLUMN} column; {_REMEDY}")
    rows = cells.read(texts=(*_LANE, _TIME, LABEL_COLUMN), numbers=(_VERSION, *names))
    rows = rows.with_columns(pl.col(LABEL_COLUMN).str.to_lowercase())
    for name in (SCENE, _VERSION):
        if (empty := rows.filter(pl.col(name).is_null())).height:
            raise cells.error(empty[PLACE][0], f"no value for {name}")
    _check_last_label(cells, rows)
    return rows.drop(PLACE, _VERSION)


def _version_of(cells: Cells) -> int:
    """The oldest among the rows. A table without rows goes by its columns."""
    versions = cells.read(texts=(), numbers=(_VERSION,))
    known = [float(version + 1) for version in range(FEATURE_VERSION)]
    unknown = versions.filter(~pl.col(_VERSION).is_in(known))
    if unknown.height:
        raise cells.error(
            unknown[PLACE][0],
            f"the features are of version {unknown[_VERSION][0]:g}, and this release reads versions up to "
            f"{FEATURE_VERSION}; {_REMEDY}",
        )
    named = max((feature.version for feature in FEATURES if feature.name in cells.names), default=1)
    return min(map(int, versions[_VERSION].unique()), default=named)


def _check_last_label(cells: Cells, rows: pl.DataFrame) -> None:
    """A file cut inside its last cell would turn `benign` into an attack called `beni`."""
    labels = rows[LABEL_COLUMN]
    last = labels[-1] if rows.height else None
    if last and (labels == last).sum() == 1 and labels.str.starts_with(last).sum() > 1:
        raise cells.error(rows[PLACE][-1], f"the label {last!r} is cut short")
