"""The loop over packets: a run of rows from one tick is hashed, sorted into kinds, and counted."""

import numpy as np

from floodline.compiled import inlined, prefetch, subroutine
from floodline.measure.flow_memory import bucket_of, other_side_of, remember_flow, side_of
from floodline.measure.hashing import Hash, address_hash, combine, flow_hash
from floodline.measure.kinds import JUDGED_KINDS, Kind
from floodline.measure.lanes import admit, apply_for_lane, find_lane, lane_key, wake
from floodline.measure.samples import count_source, is_drawn, take
from floodline.measure.sorting import sort_packet
from floodline.measure.state import (
    BLOCK,
    CLAIMED,
    FIRST_FRAGMENTS,
    HOST,
    REGION,
    TICK,
    FlowTables,
    LaneTables,
)
from floodline.measure.targets import is_target, prefix_at
from floodline.traffic.record import CARRIER, FIRST_FRAGMENT, LATER_FRAGMENT, Bytes, Row, Rows

_FRAGMENTS_FOLLOW_WITHIN_TICKS = 100
_FAMILIAR_PACKETS = 4
_RANDOM_STEP = np.uint64(6364136223846793005)


@subroutine
def sort_run(memory: FlowTables, clock: Row, rows: Rows) -> None:
    seed, tick = clock.seed, clock.tick
    for number in range(len(rows)):
        row: Row = rows[number]
        packet: Row = memory.run[number]
        packet.source = address_hash(row.source_high, row.source_low, seed)
        packet.destination = address_hash(row.destination_high, row.destination_low, seed)
        packet.flow = flow_hash(row, packet.source, packet.destination)
        prefetch(memory.flows, bucket_of(packet.flow))
    for number in range(len(rows)):
        row, packet = rows[number], memory.run[number]
        packet.repeats, packet.heard = True, False
        if row.kind == CARRIER:
            packet.kind = Kind.TUNNEL.value
        elif row.fragment != LATER_FRAGMENT:
            entry = remember_flow(memory.flows, packet.flow, tick)
            packet.repeats = entry.packets[side_of(packet.flow)] | entry.packets[other_side_of(packet.flow)]
            packet.heard = entry.packets[other_side_of(packet.flow)]
            packet.kind = sort_packet(row, entry, packet.flow, tick).value
        if row.fragment:
            _pair_fragment(memory, row, packet, tick)


@inlined
def _pair_fragment(memory: FlowTables, row: Row, packet: Row, tick: int) -> None:
    """A later fragment has no ports, so it counts as the last first fragment between its hosts did."""
    pair = combine(packet.source, packet.destination + np.uint64(row.protocol))
    first: Row = memory.first_fragments[pair & np.uint64(FIRST_FRAGMENTS - 1)]
    if row.fragment == FIRST_FRAGMENT:
        kind = Kind.SESSION.value if row.kind == CARRIER else packet.kind
        first.pair, first.flow, first.kind, first.tick = pair, packet.flow, kind, tick
    elif first.pair == pair and tick - first.tick < _FRAGMENTS_FOLLOW_WITHIN_TICKS:
        packet.flow, packet.kind = first.flow, first.kind
    else:
        packet.kind = Kind.FRAGMENT.value


@subroutine
def count_run(tables: LaneTables, clock: Row, rows: Rows, run: Rows, data: Bytes, protected: Rows) -> None:
    tick, seed, shift, random = clock.tick, clock.seed, clock.shift, clock.random
    for number in range(len(rows)):
        row: Row = rows[number]
        packet: Row = run[number]
        if row.kind == CARRIER:
            _sort_carrier(clock, packet)
        else:
            clock.inner_flow, clock.inner_destination = packet.flow, packet.destination
            clock.inner_is_familiar = packet.repeats
        if not is_target(row.destination_high, row.destination_low, protected):
            continue
        random = random * _RANDOM_STEP + np.uint64(1)
        time = max(row.time + shift, tick * TICK)
        for level in range(HOST, REGION + 1):
            high, low = prefix_at(row.destination_high, row.destination_low, level)
            target = packet.destination if level == HOST else address_hash(high, low, seed)
            index = _lane_for(tables, clock, lane_key(target, packet.kind), level, packet.kind, row)
            if index < 0:
                continue
            lane: Row = tables.lanes[np.uint64(index)]
            if lane.tick != tick:
                wake(tables, clock, index)
            if lane.packets == 0:
                lane.woke_time = time
            lane.last_time = time
            lane.heard |= packet.heard
            if is_drawn(lane, random >> np.uint64(48 - 16 * level), row.packets):
                take(tables, index, row, data, packet.flow)
            lane.packets += row.packets
            lane.tick_packets += row.packets
            if packet.kind < JUDGED_KINDS:
                count_source(tables, index, packet.source)
            if level <= BLOCK and lane.packets >= _FAMILIAR_PACKETS and row.kind != CARRIER:
                clock.inner_is_familiar = True
            if lane.role == CLAIMED:
                break
    clock.random = random


@inlined
def _sort_carrier(clock: Row, packet: Row) -> None:
    """A tunnel that delivers somewhere is not itself the flood, whatever it carries."""
    if clock.inner_is_familiar and clock.inner_destination != packet.destination:
        packet.kind = Kind.SESSION.value
    packet.flow = clock.inner_flow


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
        lane.level, lane.kind, lane.woke_time = level, kind, clock.tick * TICK
        lane.packets = lane.tick_packets = earned - row.packets  # the packets that earned the lane count
    return index
