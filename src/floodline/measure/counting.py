"""The loop over packets: a run of sorted rows is counted in the lanes of one level."""

import numpy as np

from floodline.compiled import inlined, subroutine
from floodline.measure.hashing import Hash, address_hash
from floodline.measure.kinds import JUDGED_KINDS
from floodline.measure.lanes import admit, apply_for_lane, find_lane, lane_key, wake
from floodline.measure.samples import count_source, is_drawn, take
from floodline.measure.state import (
    CLAIMED,
    HOST,
    TICK,
    LaneTables,
)
from floodline.measure.targets import prefix_at
from floodline.traffic.record import Bytes, Row, Rows


@subroutine
def count_run(tables: LaneTables, clock: Row, rows: Rows, run: Rows, data: Bytes, level: int) -> None:
    tick, seed, shift = clock.tick, clock.seed, clock.shift
    random_bits = np.uint64(48 - 16 * level)
    for number in range(len(rows)):
        row: Row = rows[number]
        packet: Row = run[number]
        if not packet.counts:
            continue
        target = packet.destination
        if level != HOST:
            high, low = prefix_at(row.destination_high, row.destination_low, level)
            target = address_hash(high, low, seed)
        index = _lane_for(tables, clock, lane_key(target, packet.kind), level, packet.kind, row)
        if index < 0:
            continue
        lane: Row = tables.lanes[np.uint64(index)]
        lane.last_time = max(row.time + shift, tick * TICK)
        if lane.tick != tick:
            wake(tables, clock, index)
            if lane.packets == 0:
                lane.woke_time = lane.last_time
        if is_drawn(lane, packet.random >> random_bits, row.packets):
            take(tables, index, row, data, packet.flow)
        lane.packets += row.packets
        lane.heard |= packet.heard
        if packet.kind < JUDGED_KINDS:
            count_source(tables, index, packet.source)
        packet.counts = lane.role != CLAIMED


@inlined
def _lane_for(tables: LaneTables, clock: Row, key: Hash, level: int, kind: int, row: Row) -> int:
    index = find_lane(tables, key, level)
    if index >= 0:
        return index
    earned = apply_for_lane(tables, key, level, row.packets, clock.tick)
    index = admit(tables, clock, key, level, kind, earned) if earned else -1
    if index >= 0:
        lane: Row = tables.lanes[index]
        lane.high, lane.low = prefix_at(row.destination_high, row.destination_low, level)
        lane.level, lane.kind, lane.woke_time = level, kind, max(row.time + clock.shift, clock.tick * TICK)
        lane.packets = earned - row.packets  # the packets that earned the lane count
    return index
