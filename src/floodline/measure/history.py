"""A lane's volume in each second. A flow record is added to the seconds that it covers, however late.

Records only ever add to a second, so an older second is at least as complete as a newer one. A backlog
or a flush can therefore hide a rise for a while, and never make one.
"""

import numpy as np

from floodline.compiled import inlined, subroutine
from floodline.measure.state import BYTES, HISTORY_SECONDS, PACKETS, TICKS_A_SECOND, VARIANCE, LaneTables
from floodline.traffic.record import Row

FIRST, LAST = range(2)  # in a lane's `reported`
_THIS_SECOND, _LAST_SECOND = range(2)
_NO_SECOND = 1 << 62


@inlined
def clear_second(tables: LaneTables, index: int, place: int) -> None:
    volume = tables.history[index, place]
    volume[PACKETS] = volume[BYTES] = volume[VARIANCE] = 0


@inlined
def seconds_of(row: Row, tick: int) -> tuple[int, int]:
    """The first and last second of a flow record that came in this tick, as far as the history reaches."""
    end = tick - row.age
    oldest = tick // TICKS_A_SECOND - HISTORY_SECONDS + 1
    return max((end - row.duration) // TICKS_A_SECOND, oldest), end // TICKS_A_SECOND


@inlined
def share_in(row: Row, tick: int, second: int) -> float:
    """Of a flow record's packets."""
    if row.duration == 0:
        return 1.0
    end = tick - row.age
    ticks = min(end, (second + 1) * TICKS_A_SECOND) - max(end - row.duration, second * TICKS_A_SECOND)
    return float(ticks / row.duration)


@subroutine
def add_record(tables: LaneTables, index: int, row: Row, packets: float, sampling: int) -> None:
    lane: Row = tables.lanes[index]
    first, last = seconds_of(row, lane.tick)
    if first > last:
        return
    for second in range(first, last + 1):
        share = packets * share_in(row, lane.tick, second)
        volume = tables.history[index, np.uint64(second) % np.uint64(HISTORY_SECONDS)]
        volume[PACKETS] += share
        volume[BYTES] += share * row.ip_length
        volume[VARIANCE] += share * (sampling - 1)
    reported = lane.reported
    reported[_THIS_SECOND, FIRST] = min(reported[_THIS_SECOND, FIRST], first)
    reported[_THIS_SECOND, LAST] = max(reported[_THIS_SECOND, LAST], last)
    lane.slow_packets += packets
    lane.is_reported = True


@inlined
def forget_reported(lane: Row, seconds: int) -> None:
    """Let so many seconds pass."""
    reported = lane.reported
    for _ in range(min(seconds, 2)):
        reported[_LAST_SECOND, FIRST] = reported[_THIS_SECOND, FIRST]
        reported[_LAST_SECOND, LAST] = reported[_THIS_SECOND, LAST]
        reported[_THIS_SECOND, FIRST], reported[_THIS_SECOND, LAST] = _NO_SECOND, -1


@inlined
def lately_reported(lane: Row) -> tuple[int, int]:
    """The first and last second that the latest records covered. Without any, the first is the later."""
    reported = lane.reported
    first = min(reported[_THIS_SECOND, FIRST], reported[_LAST_SECOND, FIRST])
    return max(first, oldest_second(lane)), max(reported[_THIS_SECOND, LAST], reported[_LAST_SECOND, LAST])


@inlined
def oldest_second(lane: Row) -> int:
    return int(lane.tick // TICKS_A_SECOND - HISTORY_SECONDS + 1)


@inlined
def volume_in(tables: LaneTables, index: int, second: int, column: int) -> float:
    """Zero for a second that the history does not hold."""
    oldest = oldest_second(tables.lanes[index])
    is_held = oldest <= second < oldest + HISTORY_SECONDS
    return float(tables.history[index, second % HISTORY_SECONDS, column]) if is_held else 0.0


@inlined
def packets_between(tables: LaneTables, index: int, first: int, until: int) -> float:
    packets = 0.0
    for second in range(first, until):
        packets += volume_in(tables, index, second, PACKETS)
    return packets
