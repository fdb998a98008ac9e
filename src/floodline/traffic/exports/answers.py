"""A router exports a flow's two directions in either order, and an answer that comes first looks unasked.

So what looks like a flood without its other direction waits a moment. It still counts in its own seconds.
"""

import numpy as np

from floodline.traffic.record import ACK, FLOW_RECORD, GUESSED_LENGTH, SECOND, SYN, UDP, Rows, joined
from floodline.traffic.services import IS_AMPLIFIER_PORT

WAIT = SECOND


_HEAVY_PACKETS = 100


class WaitingAnswers:
    def __init__(self) -> None:
        self._waiting: Rows = np.zeros(0, FLOW_RECORD)

    def passed(self, flows: Rows, now: int) -> Rows:
        """Take flow records in order of arrival, and give those that are due by `now`, in order too."""
        if (flows["sampling"] == 1).any():  # a router that samples seldom sees both directions
            flows = self._set_aside(flows)
        if not len(self._waiting) or self._waiting["arrival"][0] > now:
            return flows
        due = self._waiting["arrival"].searchsorted(now, "right")
        flows, self._waiting = joined([flows, self._waiting[:due]]), self._waiting[due:]
        return flows.take(flows["arrival"].argsort(kind="stable"))

    def _set_aside(self, flows: Rows) -> Rows:
        """Both directions of a heavy UDP flow look like floods, so one packet of each goes ahead."""
        is_unsampled, is_udp = flows["sampling"] == 1, flows["protocol"] == UDP
        is_answer = (is_udp & IS_AMPLIFIER_PORT[flows["source_port"]]) | (flows["tcp_flags"] == SYN | ACK)
        waits = is_unsampled & (is_answer | (is_udp & (flows["source_port"] == 0)))  # or later fragments
        is_heavy = is_unsampled & is_udp & ~waits & (flows["packets"] >= _HEAVY_PACKETS)
        if not (waits | is_heavy).any():
            return flows
        later, ahead = flows.compress(waits | is_heavy), flows.compress(~waits)
        rest, first = is_heavy[waits | is_heavy], is_heavy[~waits]
        length = ahead["bytes"][first] // ahead["packets"][first]
        ahead["packets"][first], ahead["bytes"][first] = 1, length
        ahead["known"][first] |= GUESSED_LENGTH
        later["packets"][rest] -= 1
        later["bytes"][rest] -= length
        later["arrival"] += WAIT
        later["age"] += WAIT
        self._waiting = joined([self._waiting, later])
        return ahead
