"""A lane in an incident cannot be displaced, so decoys must never hold all the lanes of a set."""

import numpy as np

from floodline.detection.episode import Episode, Strand
from floodline.measure.meter import Meter
from floodline.measure.state import CLAIMED, FREE, LANE_WAYS
from floodline.traffic.record import SECOND

_MOST_CLAIMED = LANE_WAYS - 2  # the rest are for newcomers, and for the victims' ordinary traffic
_STRONGER = 2  # so that equals do not take turns


def make_room(meter: Meter, lane: int, strands: dict[int, tuple[Strand, Episode]]) -> bool:
    """Whether the lane may be claimed. A weaker one may leave `strands` for it; its incident stays open."""
    first = lane - lane % LANE_WAYS
    claimed = first + np.flatnonzero(meter.roles[first : first + LANE_WAYS] == CLAIMED)
    if len(claimed) < _MOST_CLAIMED:
        return True
    packets = meter.lanes["packets"]
    weakest = int(claimed[np.lexsort((meter.lanes["last_time"][claimed], packets[claimed]))[0]])
    if packets[lane] <= _STRONGER * packets[weakest]:
        return False
    strand, episode = strands.pop(weakest)
    episode.read_meter(meter, meter.now)
    strand.let_go(meter, (meter.now - 1) // SECOND + 1, FREE)
    return True
