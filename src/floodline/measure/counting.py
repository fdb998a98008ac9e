"""The loop over packets: a run of sorted rows is counted in the lanes of one level.

Most packets stop at their host's lane. A packet that a lane samples goes on to the prefix around it,
and stands there for all since the last one, so prefixes cost next to nothing.
"""

import numpy as np

from floodline.compiled import inlined, subroutine
from floodline.measure.baselines import is_rising
from floodline.measure.hashing import address_hash
from floodline.measure.kinds import JUDGED_KINDS
from floodline.measure.lanes import admit, apply_for_lane, find_lane, lane_key, wake
from floodline.measure.samples import count_source, is_drawn, take
from floodline.measure.state import (
    CLAIMED,
    FREE,
    HOST,
    TICK,
    LaneTables,
)
from floodline.measure.targets import prefix_at
from floodline.traffic.record import Bytes, Row, Rows


@subroutine
def count_run(tables: LaneTables, clock: Row, rows: Rows, run: Rows, data: Bytes, level: int) -> int:
    """Count `run` at one level. Returns how many entries, moved to its front, go on to the next."""
    tick, shift, going_on = clock.tick, clock.shift, 0
    random_bits = np.uint64(48 - 16 * level)
    for number in range(len(run)):
        packet: Row = run[number]
        if packet.packets == 0:
            continue
        row: Row = rows[packet.row]
        time = max(row.time + shift, tick * TICK)
        index = _lane_for(tables, clock, packet, row, level, time)
        if index >= 0:
            lane: Row = tables.lanes[np.uint64(index)]
            lane.last_time = time
            if lane.tick != tick:
                wake(tables, clock, index)
                if lane.packets == 0:
                    lane.woke_time, lane.packets_to_pass_on = time, 0
            drawn = is_drawn(lane, packet.random >> random_bits, packet.packets)
            lane.packets += packet.packets
            lane.packets_to_pass_on += packet.packets
            lane.heard |= packet.heard
            if packet.kind < JUDGED_KINDS and (lane.role != FREE or is_rising(lane)):
                count_source(tables, index, packet.source)
            if not drawn:
                continue
            take(tables, index, row, data, packet)
            packet.packets, packet.heard, lane.packets_to_pass_on = lane.packets_to_pass_on, lane.heard, 0
            if lane.role == CLAIMED:
                continue
        run[going_on] = packet
        going_on += 1
    return going_on


@inlined
def _lane_for(tables: LaneTables, clock: Row, packet: Row, row: Row, level: int, time: int) -> int:
    target = packet.destination
    if level != HOST:
        high, low = prefix_at(row.destination_high, row.destination_low, level)
        target = address_hash(high, low, clock.seed)
    key = lane_key(target, packet.kind)
    index = find_lane(tables, key, level)
    if index >= 0:
        return index
    earned = apply_for_lane(tables, key, level, packet.packets, clock.tick)
    index = admit(tables, clock, key, level, packet.kind, earned) if earned else -1
    if index >= 0:
        lane: Row = tables.lanes[index]
        lane.high, lane.low = prefix_at(row.destination_high, row.destination_low, level)
        lane.level, lane.kind, lane.woke_time = level, packet.kind, time
        lane.packets = earned - packet.packets  # the packets that earned the lane count
    return index
