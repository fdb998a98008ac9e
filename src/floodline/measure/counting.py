"""The loop over packets: a run of sorted rows is counted in the lanes of one level.

Most packets stop at their host's lane. A packet that a lane samples goes on to the prefix around it,
and stands there for all since the last one, so prefixes cost next to nothing.
"""

import numpy as np

from floodline.compiled import inlined, prefetch, subroutine
from floodline.measure.baselines import is_rising
from floodline.measure.hashing import Hash, address_hash
from floodline.measure.kinds import JUDGED_KINDS
from floodline.measure.lanes import admit, apply_for_lane, find_lane, lane_key, wake
from floodline.measure.samples import is_drawn, take
from floodline.measure.sources import count_source
from floodline.measure.state import (
    CLAIMED,
    FREE,
    HOST,
    TICK,
    LaneTables,
)
from floodline.measure.targets import prefix_at
from floodline.traffic.record import SAMPLED, Bytes, Row, Rows


@subroutine
def count_run(tables: LaneTables, clock: Row, rows: Rows, run: Rows, data: Bytes, level: int) -> int:
    """Count `run` at one level. Returns how many entries, moved to its front, go on to the next."""
    tick, shift, going_on = clock.tick, clock.shift, 0
    random_bits = np.uint64(48 - 16 * level)
    for number in range(len(run)):  # a pass of its own, so that the lanes are loaded many at a time
        packet: Row = run[number]
        packet.key = lane_key(_target_of(packet, rows, level, clock.seed), packet.kind)
        packet.lane = find_lane(tables, packet.key, level)
        prefetch(tables.lanes, packet.lane)
    admitted = False
    for number in range(len(run)):
        packet = run[number]
        if packet.packets == 0:
            continue
        row: Row = rows[packet.row]
        time = max(row.time + shift, tick * TICK)
        index = find_lane(tables, packet.key, level) if admitted else packet.lane
        if index < 0:
            index = _new_lane(tables, clock, packet, row, level, time)
            admitted |= index >= 0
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
            lane.tick_bytes += packet.packets * row.ip_length
            lane.heard |= packet.heard
            seen = packet.packets
            if row.known & SAMPLED:
                lane.tick_variance += float(packet.packets) * row.packets
                seen //= row.packets
            if (packet.kind < JUDGED_KINDS) & ((lane.role != FREE) | is_rising(lane)):
                count_source(tables, index, packet.source, seen)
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
def _target_of(packet: Row, rows: Rows, level: int, seed: Hash) -> Hash:
    if level == HOST:
        return np.uint64(packet.destination)
    row: Row = rows[packet.row]
    high, low = prefix_at(row.destination_high, row.destination_low, level)
    return address_hash(high, low, seed)


@inlined
def _new_lane(tables: LaneTables, clock: Row, packet: Row, row: Row, level: int, time: int) -> int:
    earned = apply_for_lane(tables, packet.key, level, packet.packets, clock.tick)
    index = admit(tables, clock, packet.key, level, packet.kind, earned) if earned else -1
    if index >= 0:
        lane: Row = tables.lanes[index]
        lane.high, lane.low = prefix_at(row.destination_high, row.destination_low, level)
        lane.level, lane.kind, lane.woke_time = level, packet.kind, time
        lane.packets = earned - packet.packets  # the packets that earned the lane count
        lane.tick_bytes = lane.packets * row.ip_length
        lane.tick_variance = float(lane.packets) * row.packets * (row.known & SAMPLED != 0)
    return index
