"""The packets that reflection drags along: too few to be judged a flood, but part of this one."""

from collections.abc import Iterator

import numpy as np

from floodline.detection.episode import Strand, Verdict
from floodline.measure.kinds import Kind
from floodline.measure.meter import Meter
from floodline.measure.state import MUTED

_COMPANIONS = {Kind.SERVICE: (Kind.ICMP, Kind.FRAGMENT), Kind.SYN_ACK: (Kind.ICMP, Kind.RST_FIN)}
_LEAST_SHARE = 0.01  # of the leader's packets
_LEAST_RISE, _FEWEST_PACKETS = 5, 20


def companions_of(meter: Meter, leader: Strand, verdict: Verdict) -> Iterator[Verdict]:
    """The leader's verdict, passed on to each lane that surges with it."""
    if leader.kind not in _COMPANIONS:
        return
    for index in meter.lanes_inside(leader.target).tolist():
        lane = meter.lanes[index]
        if (
            lane["level"] != leader.level
            or lane["kind"] not in _COMPANIONS[leader.kind]
            or lane["role"] == MUTED
        ):
            continue
        least = max(_LEAST_SHARE * verdict.packets, _LEAST_RISE * lane["usual_pps"], _FEWEST_PACKETS)
        if lane["packets"] > least and len(meter.recent_rows(index, verdict.began)):
            usual_pps = np.nan if leader.usual_pps is None else float(lane["usual_pps"])
            yield verdict._replace(lane=index, packets=int(lane["packets"]), usual_pps=usual_pps)
