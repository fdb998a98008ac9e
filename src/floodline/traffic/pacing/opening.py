"""The first moments of a file that begins in mid-traffic, when answers come to questions that it lacks."""

import numpy as np

from floodline.traffic.pacing.unfolding import IS_SERVICE_PORT
from floodline.traffic.record import SECOND, UDP, Rows

_LONGEST_ROUND_TRIP = SECOND // 2
_SENDER, _RECEIVER = (
    [f"{end}_{part}" for part in ("high", "low", "port")] for end in ("source", "destination")
)


def without_late_answers(flows: Rows) -> Rows:
    """Of a file's first flows, by start. Such answers would look like a reflection.

    Only a server that the host is seen to ask can have been asked before, so a real reflection stays whole.
    """
    if not len(flows):
        return flows
    is_udp, since = flows["protocol"] == UDP, flows["arrival"] - flows["arrival"][0]
    asking = flows[is_udp & IS_SERVICE_PORT[flows["destination_port"]] & (since < 4 * _LONGEST_ROUND_TRIP)]
    questions = set(zip(asking[_SENDER].tolist(), asking[_RECEIVER].tolist(), strict=True))
    customers = {(client[:2], server) for client, server in questions}
    is_brief = since + flows["duration"] < _LONGEST_ROUND_TRIP
    early = np.flatnonzero(is_udp & IS_SERVICE_PORT[flows["source_port"]] & is_brief)
    ends = zip(flows[early][_RECEIVER].tolist(), flows[early][_SENDER].tolist(), strict=True)
    is_late = [
        (client[:2], server) in customers and (client, server) not in questions for client, server in ends
    ]
    return np.delete(flows, early[np.array(is_late, bool)])
