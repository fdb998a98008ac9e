"""Fitting the paper's preparation steps, each on the training rows alone."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from floodline.learn.methods.stages import correlations, logarithms_of_skewed, scaling, skewness, step_of
from floodline.model.packet_window import (
    GAP_DEVIATION,
    GAP_MEAN,
    LONG_RUN_RATE,
    PACKETS,
    QUANTITIES,
    RATE,
)
from floodline.model.preparation import Step, Values, prepare

_SIGMAS = 3
_MIN_MAX_WIDTH = 4  # about a z-score's, and centred alike: from 0 to 1, a column is drowned by the others
_GAUSSIAN_SKEW, _GAUSSIAN_EXCESS_KURTOSIS = 0.5, 1.0

# What the columns of window and flow tables tell the adaptive window, and by what factor
_WINDOW_COLUMNS = {
    "packets": (PACKETS, 1.0),
    "fwd_packets": (PACKETS, 1.0),
    "bwd_packets": (PACKETS, 1.0),
    "pps": (RATE, 1.0),
    "slow_packets": (LONG_RUN_RATE, 0.1),  # they fade over 10 seconds
    "iat_mean": (GAP_MEAN, 1.0),
    "iat_std": (GAP_DEVIATION, 1.0),
}


def packet_window(names: Sequence[str]) -> Step | None:
    """None without columns for packets and their rate."""
    found = {place: _WINDOW_COLUMNS[name] for place, name in enumerate(names) if name in _WINDOW_COLUMNS}
    if not {PACKETS, RATE} <= {quantity for quantity, _ in found.values()}:
        return None
    factors = (
        tuple(factor * (number == quantity) for number in range(QUANTITIES))
        for quantity, factor in found.values()
    )
    return Step("packet_window", tuple(found), tuple(factors))


def uncorrelated(values: Values, limit: float) -> list[int]:
    """The columns that vary, without those that an earlier one of them nearly repeats."""
    strengths, kept = np.minimum(np.abs(correlations(values)), 1), list[int]()
    for column in np.flatnonzero(values.min(axis=0) < values.max(axis=0)).tolist():
        if not (strengths[column, kept] > limit).any():
            kept.append(column)
    return kept


def three_sigmas(values: Values) -> Step:
    """A step that clips. Flags are spared: a rare one is no outlier."""
    columns = np.flatnonzero(~_flags(values))
    mean, reach = values.mean(axis=0, dtype=float), _SIGMAS * values.std(axis=0, dtype=float)
    return step_of("clip", columns, (mean - reach)[columns], (mean + reach)[columns])


def scaling_by_shape(values: Values) -> tuple[Step, Step]:
    """Logarithms for skewed columns; z-scores for those and for Gaussian ones; min-max for the rest."""
    is_skewed = np.isin(np.arange(values.shape[1]), logarithms_of_skewed(values).columns) & ~_flags(values)
    logarithms = step_of("log", np.flatnonzero(is_skewed))
    values = prepare([logarithms], values)
    mean, deviation = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
    kurtosis = np.square(np.square((values - mean) / np.maximum(deviation, 1e-12))).mean(axis=0)
    is_gaussian = (np.abs(skewness(values)) < _GAUSSIAN_SKEW) & (
        np.abs(kurtosis - 3) < _GAUSSIAN_EXCESS_KURTOSIS
    )
    spread = np.where(is_skewed | is_gaussian, deviation, np.ptp(values, axis=0) / _MIN_MAX_WIDTH)
    return logarithms, scaling(mean, spread)


def _flags(values: Values) -> NDArray[np.bool_]:
    """The columns with no more than two values."""
    return np.asarray(((values == values.min(axis=0)) | (values == values.max(axis=0))).all(axis=0))
