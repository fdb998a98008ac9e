"""Lanes that raise no incident, whatever a judge says: they are too small, or their input cannot tell."""

import numpy as np
from numpy.typing import NDArray

from floodline.measure.kinds import Kind
from floodline.measure.schema import FEATURE_NAMES
from floodline.traffic.record import UNFOLDED, Rows

_SAME_FLOW, _ANSWERED, _COMPLETED = map(FEATURE_NAMES.index, ("same_flow", "answered", "completed"))
_FEWEST_PACKETS_OF_ONE_FLOW = 500  # in a second; fewer fill neither a link nor a table
_FEWEST_REQUESTS, _FEWEST_HANDSHAKES = 300, 100  # a small server takes these in its stride
_FEWEST_UNQUOTED_ICMP = 1000
_FEW_FLOWS, _BULK_LENGTH = 8, 1000


def is_harmless(kind: Kind, packets: int, features: NDArray[np.float32], rows: Rows) -> bool:
    if features[_SAME_FLOW] > 0.9 and packets < _FEWEST_PACKETS_OF_ONE_FLOW:
        return True
    if kind == Kind.REQUEST and packets < _FEWEST_REQUESTS:
        return True
    if kind == Kind.SYN and features[_COMPLETED] > 1 / 2 and packets < _FEWEST_HANDSHAKES:
        return True
    if not (rows["known"] & UNFOLDED).all():
        return False
    if kind == Kind.ICMP:  # a record lacks the quoted packet, which shows that an error was asked for
        return packets < _FEWEST_UNQUOTED_ICMP
    # Routers often report one direction only, and then this is what a download looks like.
    is_bulk = features[_SAME_FLOW] > 1 / _FEW_FLOWS and np.median(rows["ip_length"]) > _BULK_LENGTH
    return bool(kind in (Kind.UDP, Kind.STREAM, Kind.OTHER) and is_bulk and not features[_ANSWERED] >= 0)
