"""Choosing features: one from each group of correlated ones, or the best by chi-squared."""

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_selection import chi2
from sklearn.preprocessing import minmax_scale

from floodline.learn.data.examples import Indexes
from floodline.model.preparation import Values


def correlation_groups(strengths: NDArray[np.float64], threshold: float) -> list[list[int]]:
    """Each feature that is still free starts a group, which all free ones that follow it closely join."""
    free, groups = list(range(len(strengths))), []
    while free:
        first, *others = free
        groups.append([first, *(other for other in others if strengths[first, other] > threshold)])
        free = [other for other in others if strengths[first, other] <= threshold]
    return groups


def representative(group: list[int], strengths: NDArray[np.float64]) -> int:
    """The member whose correlation with the first is nearest to the mean of those correlations."""
    first, *others = group
    if not others:
        return first
    with_first = strengths[first, others]
    return others[int(np.abs(with_first - with_first.mean()).argmin())]


def best_by_chi_squared(values: Values, classes: Indexes, count: int) -> Indexes:
    # The statistic grows with a column's unit, and takes no negative value.
    scores, _ = chi2(minmax_scale(values).clip(0), classes)
    return np.sort(np.argsort(-np.nan_to_num(scores), kind="stable")[:count])
