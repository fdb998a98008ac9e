"""The packets that reflection drags along: too few to be judged a flood, but part of this one."""

from collections.abc import Iterator

import numpy as np

from floodline.detection.tracking.open_incident import Component
from floodline.detection.tracking.verdicts import Verdict
from floodline.measure.classes import TrafficClass
from floodline.measure.meter import Meter
from floodline.traffic.record import SECOND

_SIDE_KINDS = {
    TrafficClass.SERVICE: (TrafficClass.ICMP, TrafficClass.FRAGMENT),
    TrafficClass.SYN_ACK: (TrafficClass.ICMP, TrafficClass.RST_FIN),
}
_LEAST_SHARE = 0.01  # of the leader's packets
_LEAST_RISE, _FEWEST_PACKETS = 5, 20


def side_traffic_of(meter: Meter, leader: Component, verdict: Verdict) -> Iterator[Verdict]:
    """The leader's verdict, passed on to each lane that surges with it."""
    if leader.kind not in _SIDE_KINDS:
        return
    lanes = meter.lanes_inside(leader.target)
    is_side = (meter.lanes["level"][lanes] == leader.level) & np.isin(
        meter.lanes["kind"][lanes], _SIDE_KINDS[leader.kind]
    )
    for index in lanes[is_side].tolist():
        lane, first, until = meter.lanes[index], verdict.began // SECOND, verdict.ended // SECOND + 1
        packets = int(lane["packets"])
        if lane["is_reported"] or lane["sampling"] > 1:
            packets = round(float(meter.history(np.array([index]), first, until).mean()))
        usual_pps = np.nan if leader.usual_pps is None else float(lane["usual_pps"])
        least = max(_LEAST_SHARE * verdict.packets, _LEAST_RISE * np.nan_to_num(usual_pps), _FEWEST_PACKETS)
        if packets > least and len(meter.recent_rows(index, verdict.began)):
            yield verdict._replace(
                lane=index, packets=packets, usual_pps=usual_pps, least_rise=packets / (usual_pps + 1)
            )
