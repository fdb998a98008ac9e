"""The adaptive window: what the latest 100 packets of a burst, or else the latest 500, were like.

Each step's window reaches back through its own sequence alone, so it is the same in training and in use.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from floodline.compiled import inlined, kernel

# What is known of a step: its packets, rates in packets a second, and inter-arrival times in microseconds
PACKETS, RATE, LONG_RUN_RATE, GAP_MEAN, GAP_DEVIATION = range(5)
QUANTITIES = 5
COMPOSITES = ("size", "rate", "rate_mean", "rate_variance", "rate_max", "gap_variance")

BURST_PACKETS, STEADY_PACKETS = 100, 500
BURST_RISE = 2  # of a step's rate over the long-run one

_MICROSECONDS = 1e6
_LARGEST = 1e30  # stays finite in 32 bits


def composite_features(
    columns: NDArray[np.float32], factors: Sequence[Sequence[float]]
) -> NDArray[np.float32]:
    """Rows by steps by COMPOSITES. `factors` say how much each column adds to each of the QUANTITIES."""
    rows, steps, count = columns.shape
    known = np.full((rows, steps, QUANTITIES), np.nan)
    for quantity, shares in enumerate(np.array(factors, float).reshape(count, QUANTITIES).T):
        if len(used := np.flatnonzero(shares)):
            known[..., quantity] = sum(columns[..., place] * shares[place] for place in used)
    found = np.full((rows, steps, len(COMPOSITES)), np.nan, np.float32)
    _slide(known, found)
    return found


@kernel
def _slide(known: NDArray[np.float64], found: NDArray[np.float32]) -> None:
    for row in range(len(known)):
        steps, packets, seconds = known[row], 0.0, 0.0
        for last in range(len(steps)):
            is_burst, long_run = False, steps[last, LONG_RUN_RATE]
            if _is_timed(steps[last]):
                long_run = packets / seconds if np.isnan(long_run) else long_run
                is_burst = steps[last, RATE] > BURST_RISE * long_run
                packets += steps[last, PACKETS]
                seconds += steps[last, PACKETS] / steps[last, RATE]
            if packets:
                _describe(steps, last, BURST_PACKETS if is_burst else STEADY_PACKETS, found[row, last])


@inlined
def _is_timed(step: NDArray[np.float64]) -> bool:
    """Padding is not, nor is a flow that lasted no time."""
    return 0 < step[PACKETS] < np.inf and 0 < step[RATE] < np.inf  # type: ignore[no-any-return]


@inlined
def _describe(steps: NDArray[np.float64], last: int, size: int, found: NDArray[np.float32]) -> None:
    """Each step weighs as much as its packets in the window; the oldest may be there in part."""
    packets = seconds = rates = rate_squares = fastest = gaps = gap_squares = 0.0
    for place in range(last, -1, -1):
        step = steps[place]
        if not _is_timed(step):
            continue
        taken, rate = min(step[PACKETS], size - packets), step[RATE]
        gap = _MICROSECONDS / rate if np.isnan(step[GAP_MEAN]) else step[GAP_MEAN]
        deviation = 0.0 if np.isnan(step[GAP_DEVIATION]) else step[GAP_DEVIATION]
        packets += taken
        seconds += taken / rate
        rates += taken * rate
        rate_squares += taken * rate * rate
        fastest = max(fastest, rate)
        gaps += taken * gap
        gap_squares += taken * (gap * gap + deviation * deviation)
        if packets >= size:
            break
    found[0] = size
    found[1] = packets / seconds
    found[2] = rates / packets
    found[3] = _variance(rates / packets, rate_squares / packets)
    found[4] = fastest
    found[5] = _variance(gaps / packets, gap_squares / packets)


@inlined
def _variance(mean: float, mean_square: float) -> float:
    return min(max(mean_square - mean * mean, 0.0), _LARGEST)
