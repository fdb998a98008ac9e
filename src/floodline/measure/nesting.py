"""Which lanes lie under which."""

import numpy as np
from numpy.typing import NDArray

from floodline.compiled import kernel
from floodline.measure.hashing import address_hash
from floodline.measure.lanes import find_lane, lane_key
from floodline.measure.state import LANES, REGION, LaneTables
from floodline.measure.targets import prefix_at
from floodline.traffic.record import Row, Rows


@kernel
def list_lanes_under(
    clocks: Rows, tables: LaneTables, is_given: NDArray[np.bool_], under: NDArray[np.intp]
) -> int:
    """Fill `under` with the lanes whose block or region is a given lane. Returns how many."""
    clock: Row = clocks[0]
    count = 0
    for index in range(LANES):
        lane: Row = tables.lanes[index]
        for level in range(lane.level + 1, REGION + 1 if tables.keys[index] else 0):
            high, low = prefix_at(lane.high, lane.low, level)
            above = find_lane(tables, lane_key(address_hash(high, low, clock.seed), lane.kind), level)
            if above >= 0 and is_given[above]:
                under[count], count = index, count + 1
                break
    return count
