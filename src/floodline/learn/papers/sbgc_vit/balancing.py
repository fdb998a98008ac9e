"""SMOTE makes rows of the smaller classes; then ENN or Tomek links remove rows where classes overlap."""

from time import monotonic

import numpy as np
from imblearn.over_sampling import SMOTE
from imblearn.under_sampling import EditedNearestNeighbours, TomekLinks

from floodline.learn.data.splits import assign_folds
from floodline.learn.methods.estimator import TrainingRows

CLEANERS = {"smote-enn": EditedNearestNeighbours, "smote-tomek": TomekLinks}
NEIGHBOURS = 5  # that SMOTE draws towards; a class needs one row more

_ROWS_IN_A_PART = 5000  # the time to find neighbours grows with their square
_WEIGHT_SCALE = 2.0**-30  # weights ride along in SMOTE as a column too small to count in any distance


def balanced(rows: TrainingRows, how: str, seed: int, deadline: float) -> TrainingRows:
    """Past the deadline, the remaining parts stay as they are."""
    count = -(-len(rows) // _ROWS_IN_A_PART)
    part_of = assign_folds(np.arange(len(rows)), rows.classes, count, np.random.default_rng(seed))
    parts = (rows[part_of == number] for number in range(count))
    done = [_cleaned(_oversampled(part, seed), how) if monotonic() < deadline else part for part in parts]
    fields = zip(*((part.values, part.classes, part.weights, part.present) for part in done), strict=True)
    return TrainingRows(*(None if field[0] is None else np.concatenate(field) for field in fields))  # type: ignore[arg-type]


def _oversampled(rows: TrainingRows, seed: int) -> TrainingRows:
    classes, sizes = np.unique(rows.classes, return_counts=True)
    # With many classes, raising all to the largest would multiply the rows.
    level = min(sizes.max(), len(rows) // max(len(classes) - 1, 1))
    wanted = dict.fromkeys(classes[(sizes > NEIGHBOURS) & (sizes < level)], level)
    if not wanted:
        return rows
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    present = np.zeros((len(rows), 0)) if rows.present is None else rows.present
    flat = np.column_stack([rows.values.reshape(len(rows), -1), present, weights * _WEIGHT_SCALE])
    smote = SMOTE(sampling_strategy=wanted, k_neighbors=NEIGHBOURS, random_state=seed)
    flat, labels = smote.fit_resample(flat, rows.classes)
    values, present, weights = np.split(flat, [rows.values[0].size, -1], axis=1)
    return TrainingRows(
        values.reshape(-1, *rows.values.shape[1:]).astype(np.float32),
        labels,
        None if rows.weights is None else weights[:, 0] / _WEIGHT_SCALE,
        None if rows.present is None else present.round().astype(np.float32),
    )


def _cleaned(rows: TrainingRows, how: str) -> TrainingRows:
    if len(rows) <= NEIGHBOURS or np.ptp(rows.classes) == 0:
        return rows
    points = rows.values
    if rows.present is not None:  # a sequence is placed by its last step and its mean
        totals = np.einsum("rs,rsc->rc", rows.present, rows.values)
        points = np.hstack([rows.latest, totals / np.maximum(rows.present.sum(axis=1, keepdims=True), 1)])
    cleaner = CLEANERS[how](sampling_strategy="all")
    _, kept = cleaner.fit_resample(points, rows.classes)
    erased = np.flatnonzero(~np.isin(rows.classes, kept))  # a whole class is never noise
    return rows[np.union1d(cleaner.sample_indices_, erased)]
