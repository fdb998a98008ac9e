"""Choosing the probability from which a row counts as an attack."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

EVEN = 0.5
_ROUNDING_MARGIN = 1e-6  # keeps a threshold above the rows that it spares, in 32 bits too


@dataclass(frozen=True, slots=True)
class ThresholdRule:
    max_fpr: float | None  # None asks for the best F1
    lowest: float = 0

    def choose(
        self,
        probability: NDArray[np.floating],
        attack: NDArray[np.bool_],
        weights: NDArray[np.float64] | None,
    ) -> float:
        if attack.all() or not attack.any():
            return EVEN
        weights = np.ones(len(attack)) if weights is None else weights
        if self.max_fpr is None:
            threshold = _best_f1(probability, attack, weights)
        else:
            spared = np.quantile(
                probability[~attack], 1 - self.max_fpr, weights=weights[~attack], method="inverted_cdf"
            )
            threshold = float(spared) + _ROUNDING_MARGIN
        return float(np.clip(threshold, max(self.lowest, _ROUNDING_MARGIN), 1))


def _best_f1(
    probability: NDArray[np.floating], attack: NDArray[np.bool_], weights: NDArray[np.float64]
) -> float:
    """Halfway between the last row that is worth flagging and the next."""
    levels, place = np.unique(probability, return_inverse=True)
    found, flagged = (
        np.bincount(place, amounts)[::-1].cumsum()[::-1] for amounts in (weights * attack, weights)
    )
    best = int(np.argmax(found / (flagged + found[0])))
    return float(levels[best] + (levels[best - 1] if best else 0)) / 2
