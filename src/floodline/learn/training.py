"""From a window table to a model file: score on held-out scenes, then fit on every row."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from floodline.errors import InputError
from floodline.learn import recipe
from floodline.learn.evaluation import held_out_scores, scene_folds, scene_weights, scenes_by_class
from floodline.learn.methods import Fit, Fitted
from floodline.learn.results import Training
from floodline.model.file import save_model
from floodline.model.manifest import Manifest, Source
from floodline.tables.windows import WindowTable

CHECKED_ROWS = 20_000  # about this many rows go through the saved file


def train_on_windows(table: WindowTable, output: Path, *, method: str, fit: Fit, seed: int) -> Training:
    _check_classes(table)
    rng = np.random.default_rng(seed)
    values = without_some_baselines(table, rng)
    folds = scene_folds(table, rng)
    fitted, held_out = _fit_all(table, values, folds, fit, seed)

    checked = values[:: max(1, len(values) // CHECKED_ROWS)]
    expected = fitted.predict(checked)
    if np.ptp(expected) == 0:
        raise InputError(
            f"{_name(table)}: nothing could be learned from {len(values):,} rows: they are too few, "
            "or no feature tells attack from ordinary traffic"
        )
    scores, threshold = None, recipe.MIN_THRESHOLD
    if folds is not None:
        scores, threshold = held_out_scores(table, held_out, folds)
    manifest = Manifest(
        method=method,
        seed=seed,
        table=table.kind,
        feature_version=table.feature_version,
        columns=tuple(feature.name for feature in table.features),
        preparation=(),
        classes=table.classes,
        threshold=threshold,
        training_data=tuple(_source(file) for file in table.files),
        scores=scores,
    )
    save_model(output, manifest, fitted.graph(), rows=checked, expected=expected)
    return Training(
        model=output,
        manifest=manifest,
        rows=len(values),
        scenes=int(table.scenes.max()) + 1,
        unlabelled_rows=table.unlabelled_rows,
        notes=() if scores else (_why_no_score(table),),
    )


def without_some_baselines(table: WindowTable, rng: np.random.Generator) -> NDArray[np.float32]:
    values = table.values.copy()
    rows = rng.random(len(values)) < recipe.NO_BASELINE_SHARE
    values[np.outer(rows, [feature.needs_baseline for feature in table.features])] = np.nan
    return values


def _fit_all(
    table: WindowTable, values: NDArray[np.float32], folds: NDArray[np.intp] | None, fit: Fit, seed: int
) -> tuple[Fitted, NDArray[np.float64]]:
    """The model of all rows, and each row's probability from a model that did not see its fold."""
    attack, weights = table.attack, scene_weights(table)
    trends = [feature.trend for feature in table.features]
    held_out = np.full(len(values), np.nan)

    def fit_without(held: NDArray[np.bool_]) -> Fitted:
        fitted = fit(values[~held], attack[~held], weights=weights[~held], trends=trends, seed=seed)
        if held.any():
            held_out[held] = fitted.predict(table.values[held])
        return fitted

    parts = [] if folds is None else [folds == fold for fold in np.unique(folds)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        final, *_ = pool.map(fit_without, [np.zeros_like(attack), *parts])
    return final, held_out


def _check_classes(table: WindowTable) -> None:
    ordinary, attack = table.classes[0], table.attack
    if not len(attack):
        raise InputError(
            f"{_name(table)}: no row has a label; write the table with `floodline windows --labels FILE`"
        )
    if attack.all() or not attack.any():
        found = ", ".join(table.label_names[:5])
        raise InputError(
            f"{_name(table)}: only one class ({found}); "
            f"training needs rows labelled {ordinary} and rows labelled with an attack"
        )


def _why_no_score(table: WindowTable) -> str:
    ordinary, attacked = scenes_by_class(table)
    return (
        f"No honest score exists: holding out whole scenes needs {recipe.MIN_SCENES} with attack rows and "
        f"{recipe.MIN_SCENES} with ordinary rows, and there are {attacked.sum()} and {ordinary.sum()}. "
        f"The threshold stays at {recipe.MIN_THRESHOLD}."
    )


def _name(table: WindowTable) -> str:
    first, *others = table.files
    return f"{first} and {len(others)} more" if others else str(first)


def _source(path: Path) -> Source:
    with path.open("rb") as file:
        return Source(path.name, hashlib.file_digest(file, "sha256").hexdigest())
