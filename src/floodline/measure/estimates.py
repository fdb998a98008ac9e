"""What a lane's counts support: the stretch of time that shows its traffic best, and its rate there.

With every packet, that is the last second. Samples and flow records may need up to a minute to add up to
evidence. A rate is then an estimate, and what counts is the lower end of its interval.
"""

import numpy as np

from floodline.compiled import inlined, shared, subroutine
from floodline.measure.baselines import compare_with_first_seconds, has_baseline
from floodline.measure.history import lately_reported, volume_in
from floodline.measure.state import PACKETS, TICK, TICKS_A_SECOND, VARIANCE, LaneTables
from floodline.traffic.record import SECOND, Row

WINDOW = np.dtype(
    [
        ("lane", "i8"),
        ("packets", "i8"),  # in a second
        ("usual_pps", "f8"),  # NaN without a baseline
        ("began", "i8"),  # the part of the window in which the lane was above its usual rate
        ("ended", "i8"),
        ("seconds", "f8"),  # that `packets` is the mean of
        ("samples", "f8"),  # in those: the number of equal ones that would be as certain
        ("least_pps", "f8"),
        ("least_rise", "f8"),  # over the most that the usual rate can be; NaN without a baseline
    ]
)

_DEVIATIONS = 2.33  # the truth lies beyond a bound one time in a hundred
_LONGEST_STRETCH = 64
_PLENTY_OF_SAMPLES = 100
_WORTH_A_LONGER_STRETCH = 1.1
_EARLIER_SURGE, _STRAY_SAMPLES = 4, 3  # a second this far above those after it belongs to one that is over
_PART_OF_THE_SURGE = 1 / 4


@shared
def least_share(samples: float) -> float:
    """The lower end of a Poisson interval as a share of the count, by Wilson and Hilferty's approximation."""
    return float(max(1 - 1 / (9 * samples) - _DEVIATIONS / (3 * np.sqrt(samples)), 0.0) ** 3)


@inlined
def is_partial(lane: Row) -> bool:
    return bool(lane.sampling > 1 or lane.is_reported)


@subroutine
def estimate(tables: LaneTables, index: int, window: Row) -> None:
    lane: Row = tables.lanes[index]
    window.lane, window.packets, window.seconds, window.samples = index, lane.packets, 1, lane.packets
    second = lane.tick // TICKS_A_SECOND
    if lane.is_reported:
        second = _busiest_reported(tables, index)
        compare_with_first_seconds(tables, index, second)
    usual = lane.usual_pps if has_baseline(lane) else 0.0
    if not lane.is_reported:
        _find_busy_ticks(lane, window, usual)
    if is_partial(lane):
        _find_stretch(tables, index, window, second, usual)
    least = window.packets * least_share(max(window.samples, 1e-9))
    window.least_pps = least if lane.sampling > 1 else window.packets
    window.usual_pps = window.least_rise = np.nan
    if has_baseline(lane):
        one_sample = window.packets * window.seconds / max(window.samples, 1) / lane.learned_seconds
        most_usual = usual + _DEVIATIONS * (np.sqrt(usual * one_sample) + one_sample)
        window.usual_pps, window.least_rise = usual, least / (most_usual + 1)


@inlined
def _busiest_reported(tables: LaneTables, index: int) -> int:
    lane: Row = tables.lanes[index]
    first, last = lately_reported(lane)
    busiest, most = lane.tick // TICKS_A_SECOND, 0.0
    for second in range(first, last + 1):
        packets = volume_in(tables, index, second, PACKETS)
        if packets * _WORTH_A_LONGER_STRETCH >= most:  # of equals, the latest has the most before it
            busiest, most = second, max(packets, most)
    return int(busiest)


@inlined
def _find_busy_ticks(lane: Row, window: Row, usual: float) -> None:
    first, last, _ = busy_ticks(lane, usual)
    window.began = max(first * TICK, lane.woke_time)
    window.ended = max(min((last + 1) * TICK, lane.last_time), window.began)


@inlined
def busy_ticks(lane: Row, usual: float) -> tuple[int, int, int]:
    """The first and last of the last second's ticks above the usual rate, and the packets of all such."""
    busiest = 0
    for place in range(TICKS_A_SECOND):
        busiest = max(busiest, lane.ticks[place])
    bar = min(1.5 * usual / TICKS_A_SECOND + busiest / 50, busiest / 2)
    first, last, packets = lane.tick, lane.tick + 1 - TICKS_A_SECOND, 0
    for tick in range(last, lane.tick + 1):
        if lane.ticks[tick % TICKS_A_SECOND] > bar:
            first, last = min(first, tick), tick
            packets += lane.ticks[tick % TICKS_A_SECOND]
    return first, last, packets


@inlined
def _find_stretch(tables: LaneTables, index: int, window: Row, last: int, usual: float) -> None:
    """Of the stretches that end with second `last`, the one that stands out most from the usual rate."""
    lane: Row = tables.lanes[index]
    unfinished = 0 if lane.is_reported else 1 - (lane.tick % TICKS_A_SECOND + 1) / TICKS_A_SECOND
    packets = variance = best = 0.0
    window.samples, first = 0, last
    for second in range(last, last - _LONGEST_STRETCH, -1):
        added = volume_in(tables, index, second, PACKETS)
        typical = packets / max(last - second - unfinished, 1) + usual
        if last - second > 1 and added > _EARLIER_SURGE * typical + _STRAY_SAMPLES * lane.sampling:
            break
        packets += added
        variance += volume_in(tables, index, second, VARIANCE) + added
        if window.samples >= _PLENTY_OF_SAMPLES:
            break
        if added == 0:
            continue
        seconds = max(last + 1 - second - unfinished, 1)
        score = (packets - usual * seconds) / np.sqrt(variance * (1 + usual * seconds / packets))
        if window.samples == 0 or score > best + abs(best) * (_WORTH_A_LONGER_STRETCH - 1):
            best, first = score, second
            window.packets, window.seconds = max(round(packets / seconds), 1), seconds
            window.samples = packets * packets / variance
    if lane.is_reported:
        _find_busy_seconds(tables, index, window, first, last, usual)
    elif first * SECOND < window.began - SECOND:
        window.began = first * SECOND


@inlined
def _find_busy_seconds(
    tables: LaneTables, index: int, window: Row, first: int, last: int, usual: float
) -> None:
    """The surge may go on past its busiest second, in the seconds that the same records covered."""
    lane: Row = tables.lanes[index]
    bar = usual + (window.packets - usual) * _PART_OF_THE_SURGE
    for second in range(last + 1, lately_reported(lane)[1] + 1):
        last = second if volume_in(tables, index, second, PACKETS) > bar else last
    window.began, window.ended = first * SECOND, min((last + 1) * SECOND - 1, (lane.tick + 1) * TICK)
