"""Which population of its feature a value belongs to: beyond three deviations, or in which mode."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from floodline.learn.data.examples import Indexes
from floodline.learn.methods.stages import scaling, step_of
from floodline.learn.papers.common import distinct_marks
from floodline.learn.papers.populations.selection import best_by_chi_squared
from floodline.model.preparation import Step, Values

_DEVIATIONS = 3
_MOST_MODES = 3
_BINS, _SMOOTHING = 64, 1.5  # the second is in bins
_LEAST_PEAK = 0.03  # of the highest
_LEAST_DIP = 0.5  # of a peak's height, before a higher peak


def main_range(column: Values) -> tuple[float, float]:
    centre, reach = float(column.mean(dtype=float)), _DEVIATIONS * float(column.std(dtype=float))
    return centre - reach, centre + reach


def main_population(column: Values) -> Values:
    low, high = main_range(column)
    return column[(low <= column) & (column <= high)]


def valleys(column: Values) -> list[float]:
    """The values that part the highest two or three peaks of its histogram. One peak has none."""
    main = main_population(column).astype(float)
    if np.ptp(main) <= 1e-6 * np.abs(main).max():
        return []
    counts, edges = np.histogram(main, _BINS)
    heights = gaussian_filter1d(counts.astype(float), _SMOOTHING, mode="constant")
    peaks, found = find_peaks(np.pad(heights, 1), height=_LEAST_PEAK * heights.max(), prominence=0)
    peaks = peaks[found["prominences"] >= _LEAST_DIP * found["peak_heights"]] - 1
    peaks = np.sort(peaks[np.argsort(-heights[peaks], kind="stable")[:_MOST_MODES]])
    return [_middle_of_lowest(heights[a:b], edges[a:b]) for a, b in pairwise(peaks)]


def _middle_of_lowest(heights: NDArray[np.float64], edges: NDArray[np.float64]) -> float:
    return float(np.median(edges[heights == heights.min()]))


def population_columns(values: Values, classes: Indexes, most: int) -> Step:
    """A column for each border between populations, 1 above it. The most telling ones, by chi-squared."""
    borders = [
        (place, border)
        for place, column in enumerate(values.T)
        for border in (*valleys(column), *main_range(column))
    ]
    places, levels = np.array([low for low, _ in borders]), np.array([high for _, high in borders], "f4")
    marks = values[:, places] > levels
    kept = distinct_marks(marks)
    if len(kept) > most:
        kept = kept[best_by_chi_squared(marks[:, kept].astype(np.float32), classes, most)]
    return step_of("bands", places[kept], levels[kept])


def main_population_scores(values: Values) -> Step:
    """Z-scores by the mean and deviation of each column without its outliers."""
    mains = [main_population(column).astype(float) for column in values.T]
    return scaling(np.array([main.mean() for main in mains]), np.array([main.std() for main in mains]))
