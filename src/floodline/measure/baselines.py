"""Learning a lane's usual rate."""

from floodline.compiled import inlined, subroutine
from floodline.measure.state import (
    FREE,
    HISTORY_SECONDS,
    PACKETS,
    TICKS_A_SECOND,
    LaneTables,
)
from floodline.traffic.record import Row

_LAG_SECONDS = 2  # long enough for the judge to stop the learning before a flood is in it
_KNOWN_AFTER_SECONDS = 2
_FREE_LEARNING_SECONDS = 5
_MEMORY_SECONDS = 1800
_RISING = 1.5

# A second counts as at most this much, so that a ramp outruns the baseline instead of teaching it.
_LARGEST_STEP, _LARGEST_STEP_PPS, _LARGEST_STEP_ROWS = 2.0, 10.0, 3.0


@inlined
def has_baseline(lane: Row) -> bool:
    return bool(lane.learned_seconds >= _KNOWN_AFTER_SECONDS)


@inlined
def is_rising(lane: Row) -> bool:
    return bool(lane.packets > _RISING * lane.usual_pps)


@inlined
def most_usual_pps(lane: Row) -> float:
    return float(lane.usual_pps * _LARGEST_STEP + max(_LARGEST_STEP_PPS, _LARGEST_STEP_ROWS * lane.sampling))


@subroutine
def learn(tables: LaneTables, index: int, second: int) -> None:
    """Take in the seconds that are old enough. Call it before history is cleared for `second`."""
    lane: Row = tables.lanes[index]
    first, until = lane.next_second_to_learn, second - _LAG_SECONDS
    if until <= first:
        return
    lane.next_second_to_learn = until
    if lane.role != FREE:
        return
    idle_from = max(first, min(until, lane.tick // TICKS_A_SECOND + 1))
    for each in range(first, idle_from):
        packets = float(tables.history[index, each % HISTORY_SECONDS, PACKETS])
        if lane.learned_seconds >= _FREE_LEARNING_SECONDS:
            packets = min(packets, most_usual_pps(lane))
        _average_in(lane, packets, 1)
    if until > idle_from:
        _average_in(lane, 0.0, until - idle_from)


@inlined
def _average_in(lane: Row, pps: float, seconds: int) -> None:
    lane.usual_pps += (pps - lane.usual_pps) * seconds / (lane.learned_seconds + seconds)
    lane.learned_seconds = min(lane.learned_seconds + seconds, _MEMORY_SECONDS)
