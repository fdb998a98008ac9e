"""Feature attribution: the columns that matter in general, and those that got one row flagged."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from floodline.model.predictor import Predict, attack_probability
from floodline.model.preparation import Values

PROBED_ROWS = 1000
_PROBING_SECONDS = 2  # slow models are probed with fewer rows
_FEWEST_PROBED_ROWS = 16
_EPSILON = 1e-7


def rows_a_second(predict: Predict, values: Values) -> float:
    predict(values[:1])  # loads the runtime
    rate = 0.0
    for rows in (values[:64], values):
        if rate and len(rows) / rate > _PROBING_SECONDS:
            break
        start = perf_counter()
        predict(rows)
        rate = len(rows) / (perf_counter() - start)
    return rate


def importance(predict: Predict, values: Values, columns: Sequence[str], rate: float) -> dict[str, float]:
    """How far shuffling each column among the rows moves the attack probability, on average."""
    count = int(np.clip(rate * _PROBING_SECONDS / len(columns), _FEWEST_PROBED_ROWS, PROBED_ROWS))
    values = values[np.random.default_rng(0).permutation(len(values))[:count]]
    before = attack_probability(predict(values))
    moves = {}
    for place, name in enumerate(columns):
        shuffled = _with_column(values, place, np.roll(values[..., place], 1, axis=0))
        moves[name] = float(np.abs(attack_probability(predict(shuffled)) - before).mean())
    return {name: moves[name] for name in sorted(moves, key=lambda name: -moves[name]) if moves[name] > 0}


def attributions(predict: Predict, values: Values, usual: Sequence[float | None]) -> NDArray[np.floating]:
    """For each row and column, how far the log-odds of an attack fall if the column takes its usual value."""

    def log_odds(rows: Values) -> NDArray[np.floating]:
        probabilities = predict(rows) + _EPSILON
        return np.log(probabilities[:, 1:].sum(axis=1) / probabilities[:, 0])  # type: ignore[no-any-return]

    before = log_odds(values)
    changed = (_with_column(values, *column) for column in enumerate(np.array(usual, np.float32)))
    return np.stack([before - log_odds(rows) for rows in changed], axis=1)


def _with_column(values: Values, place: int, column: Values) -> Values:
    """Steps that pad a short sequence stay unknown."""
    changed = values.copy()
    changed[..., place] = np.where(np.isnan(values).all(axis=-1), np.nan, column)
    return changed
