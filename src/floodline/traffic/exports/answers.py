"""A router exports a flow's two directions in either order, and an answer that comes first looks unasked.

So what looks like a flood without its other direction waits a moment. It still counts in its own seconds.
"""

import numpy as np
from numpy.typing import NDArray

from floodline.traffic.flow_record import FLOW_RECORD
from floodline.traffic.record import ACK, SECOND, SYN, UDP, Rows, joined
from floodline.traffic.services import AMPLIFIERS

WAIT = SECOND

_IS_AMPLIFIER_PORT = np.isin(np.arange(1 << 16), list(AMPLIFIERS))
_BULK_PACKETS, _BULK_LENGTH = 100, 500


class WaitingAnswers:
    def __init__(self) -> None:
        self._waiting: Rows = np.zeros(0, FLOW_RECORD)

    def passed(self, flows: Rows, now: int) -> Rows:
        """Take flow records in order of arrival, and give those that are due by `now`, in order too."""
        if len(flows) and (waits := _may_be_answers(flows)).any():
            answers, flows = flows.compress(waits), flows.compress(~waits)
            answers["arrival"] += WAIT
            answers["age"] += WAIT
            self._waiting = joined([self._waiting, answers])
        if not len(self._waiting) or self._waiting["arrival"][0] > now:
            return flows
        due = self._waiting["arrival"].searchsorted(now, "right")
        flows, self._waiting = joined([flows, self._waiting[:due]]), self._waiting[due:]
        return flows.take(flows["arrival"].argsort(kind="stable"))


def _may_be_answers(flows: Rows) -> NDArray[np.bool_]:
    """A router that samples seldom sees both directions, so its records do not wait."""
    is_unsampled = flows["sampling"] == 1
    if not is_unsampled.any():
        return np.asarray(is_unsampled)
    is_bulk = (flows["packets"] >= _BULK_PACKETS) & (flows["bytes"] >= _BULK_LENGTH * flows["packets"])
    is_udp_answer = (flows["protocol"] == UDP) & (_IS_AMPLIFIER_PORT[flows["source_port"]] | is_bulk)
    return np.asarray(is_unsampled & (is_udp_answer | (flows["tcp_flags"] == SYN | ACK)))
