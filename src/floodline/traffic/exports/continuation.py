"""What a report adds to the earlier reports of its flow.

Some exporters keep a flow's start from one report to the next, some count from that start, and a
firewall repeats at a flow's teardown what its updates have reported. All times here are milliseconds.
"""

import numpy as np
from numpy.typing import NDArray

from floodline.compiled import inlined, subroutine
from floodline.traffic.exports.elements import FLOW_DELETED, FLOW_UPDATED, Counting, Role
from floodline.traffic.exports.state import COUNTERS, EARLIER_WAYS
from floodline.traffic.exports.templates import counting_of, is_total
from floodline.traffic.exports.times import NO_START, wrapped
from floodline.traffic.record import Row, Rows

REPEATED = -1
SHORTEST_TIMEOUT = 900

_START_JITTER, _FLUSH_JITTER = 1500, 8000
_FORGOTTEN, _OVERDUE = 3_700_000, 330_000


@subroutine
def added_span(
    earlier: Rows, values: NDArray[np.int64], template: Row, key: int, now: int, start: int, duration: int
) -> int:
    """The span that the current record adds, or REPEATED. Running totals in `values` become increases.

    `start` is on the exporter's clock, or NO_START. `now` is the arrival.
    """
    entry: Row = earlier[_place_of(earlier, key, now)]
    silence, event = now - entry.arrival, values[Role.FIREWALL_EVENT.value]
    is_same = entry.key == key and silence < _FORGOTTEN
    if start != NO_START:
        is_same &= abs(wrapped(start - entry.start)) <= min(entry.duration // 4, _START_JITTER)
    for index in range(COUNTERS):
        role = Role.PACKETS.value + index
        is_same &= not is_total(template, role) or values[role] >= entry.counts[index]
    is_payload = counting_of(template, Role.BYTES.value) == Counting.PAYLOAD.value
    if is_same and is_payload and event == FLOW_DELETED and entry.event == FLOW_UPDATED:
        entry.event = event
        return REPEATED
    for index in range(COUNTERS):
        role = Role.PACKETS.value + index
        before, entry.counts[index] = entry.counts[index], values[role]
        if is_same and is_total(template, role):
            values[role] -= before
    size, span = values[Role.BYTES.value] + values[Role.REVERSE_BYTES.value], duration
    step = silence if start == NO_START else duration - entry.duration
    if is_same and step >= _FLUSH_JITTER:
        span = step
    elif is_same:  # a short timeout, or else a second flow that differs only in a field that is not read
        span = max(step, int(entry.span * min(size / max(entry.size, 1), 1.0)), SHORTEST_TIMEOUT)
        span = min(span, duration)
    entry.span = step if is_same and step >= SHORTEST_TIMEOUT else span
    entry.key, entry.arrival, entry.start, entry.duration = key, now, start, duration
    entry.size, entry.event = size, event
    return span


@inlined
def _place_of(earlier: Rows, key: int, now: int) -> int:
    """The flow's own place, or else that of the smallest flow there: the heavy flows decide a rate."""
    first = key & (len(earlier) - EARLIER_WAYS)
    lightest, least = first, 1 << 62
    for place in range(first, first + EARLIER_WAYS):
        entry: Row = earlier[place]
        if entry.key == key:
            return place
        weight = entry.size if now - entry.arrival < max(_OVERDUE, min(entry.span, _FORGOTTEN)) else -1
        if weight < least:
            lightest, least = place, weight
    return lightest
