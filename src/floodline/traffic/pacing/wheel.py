"""The pacer's loops: taking records in, and turning the wheel that gives their rows out."""

import numpy as np

from floodline.compiled import folded_product, inlined, kernel, prefetch
from floodline.traffic.pacing.state import IN_INTAKE, NOBODY, SLOT, SLOTS, TICK, Tables
from floodline.traffic.pacing.timing import learn_delays, meet_peer, wait_of
from floodline.traffic.pacing.unfolding import ROWS_A_STEP, ip_header, is_answer, lay_out, play_step
from floodline.traffic.record import KNOWN_PORTS, LATER_FRAGMENT, SECOND, TCP, UDP, Row, Rows

LONGEST_LIVE_PLAY, LONGEST_PLAY = 1800 * SECOND, 7 * 86_400 * SECOND

_INTAKE = SLOTS
_ODD_A, _ODD_B = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_MOST_PACKETS, _LONGEST_PACKET, _OLDEST = 1 << 36, 0xFFFF, 1 << 60
_YOUNGEST = -SECOND  # by a reporter's clock that has only whole seconds
_FEW_PACKETS = 16
_SHORTEST_GAP, _GUESSED_GAP = 10, SECOND // 1000  # between packets, in nanoseconds
_USUAL_ACTIVE_TIMEOUT = 60 * SECOND
_AFTER_FIRST_FRAGMENTS = TICK  # which are in another record, and must play first


@kernel
def take_in(tables: Tables, records: Rows) -> None:
    clock: Row = tables.clocks[0]
    clock.records += len(records)
    for number in range(len(records)):
        record: Row = records[number]
        if record.packets <= 0:
            clock.empty += 1
            continue
        key = _key_of(record)
        weight = _weight_of(record, key, clock, len(tables.flows))
        if weight == 0:
            continue
        place = clock.free
        if place == NOBODY:
            place, clock.used = clock.used, clock.used + 1
        else:
            clock.free = tables.plans[place]["next"]
        clock.held += 1
        tables.flows[place] = record
        plan: Row = tables.plans[place]
        plan.key, plan.weight, plan.step = key, weight, IN_INTAKE
        _make_sound(tables.flows[place], clock)
        _append(tables, _INTAKE, place)


@inlined
def _key_of(flow: Row) -> np.uint64:
    sender = flow.source_high * _ODD_A + flow.source_low * _ODD_B + np.uint64(flow.source_port)
    receiver = (
        flow.destination_high * _ODD_A + flow.destination_low * _ODD_B + np.uint64(flow.destination_port)
    )
    mixed = folded_product(min(sender, receiver) ^ _ODD_A, (max(sender, receiver) + flow.protocol) ^ _ODD_B)
    return np.uint64(folded_product(mixed, _ODD_A) & ~np.uint64(1)) | np.uint64(sender < receiver)


@inlined
def _weight_of(record: Row, key: np.uint64, clock: Row, capacity: int) -> int:
    """As room runs out, one flow stands for ever more of its size. Zero for those that it stands for."""
    room = capacity - clock.held
    if 4 * room >= capacity:
        return 1
    clock.crowded_at = max(clock.latest_arrival, 1)
    if room == 0:
        clock.lost += 1
        return 0
    wanted, weight = (capacity / (4 * room)) ** 2 * min(_FEW_PACKETS / record.packets, 1), 1
    while weight < min(wanted, 1 << 20):
        weight *= 2
    if (key >> np.uint64(8)) & np.uint64(weight - 1):  # by key, so that both directions share a fate
        clock.thinned += 1
        return 0
    return weight


@inlined
def _make_sound(flow: Row, clock: Row) -> None:
    """Whatever a record claims, its rate and the time that it takes up are bounded."""
    packets = min(flow.packets, _MOST_PACKETS)
    shortest = ip_header(flow) + (20 if flow.protocol == TCP else 0)
    flow.packets, flow.bytes = packets, min(max(flow.bytes, packets * shortest), packets * _LONGEST_PACKET)
    flow.sampling, flow.age = max(flow.sampling, 1), min(max(flow.age, _YOUNGEST), _OLDEST)
    flow.duration = max(flow.duration, 0) if packets > 1 else 0
    if packets > _FEW_PACKETS and flow.duration < packets * _SHORTEST_GAP:  # its times are missing or wrong
        flow.duration = min(packets * _GUESSED_GAP, _USUAL_ACTIVE_TIMEOUT)
    longest = LONGEST_LIVE_PLAY if clock.is_live else LONGEST_PLAY
    if flow.duration > longest:
        flow.packets = max(int(packets * (longest / flow.duration)), 1)
        flow.bytes, flow.duration = flow.bytes // packets * flow.packets, longest
    if flow.protocol == UDP and flow.known & KNOWN_PORTS and flow.source_port == flow.destination_port == 0:
        flow.fragment = LATER_FRAGMENT  # as exporters report them
        flow.known &= ~KNOWN_PORTS
    arrival = flow.arrival if clock.is_live else flow.arrival - TICK
    flow.arrival = clock.latest_arrival = max(arrival, clock.latest_arrival, (clock.slot + 1) * SLOT - TICK)


@inlined
def _append(tables: Tables, number: int, place: int) -> None:
    chain: Row = tables.chains[number]
    tables.plans[place]["next"] = NOBODY
    if chain.first == NOBODY:
        chain.first = place
    else:
        tables.plans[chain.last]["next"] = place
    chain.last = place


@kernel
def give_out(tables: Tables, until: int, rows: Rows) -> int:
    """Fill `rows` from the slots that end by `until`. Returns how many; with room to spare, that was all."""
    clock: Row = tables.clocks[0]
    count = 0
    while clock.current != NOBODY or _turn(tables, clock, until):
        place, slot_end = clock.current, (clock.slot + 1) * SLOT
        flow: Row = tables.flows[place]
        plan: Row = tables.plans[place]
        prefetch(tables.plans, plan.next)
        prefetch(tables.flows, plan.next)
        while plan.step < plan.steps and plan.due < slot_end:
            if count + ROWS_A_STEP > len(rows):
                return count
            if plan.step == 0:
                lay_out(flow, plan)
            count = play_step(flow, plan, rows, count)
        clock.current = plan.next
        if plan.step < plan.steps:
            _append(tables, plan.due // SLOT % SLOTS, place)
        else:
            plan.next, clock.free = clock.free, place
            clock.held, clock.playing = clock.held - 1, clock.playing - 1
    return count


@inlined
def _turn(tables: Tables, clock: Row, until: int) -> bool:
    """Go on to the next slot that holds a flow. False if there is none before `until`."""
    intake: Row = tables.chains[_INTAKE]
    while clock.current == NOBODY:
        tick_end = until
        if intake.first != NOBODY:
            tick_end = (tables.flows[intake.first]["arrival"] // TICK + 1) * TICK
            if tick_end <= (clock.slot + 1) * SLOT:
                _schedule(tables, clock, tick_end)
                continue
        slot, stop = clock.slot + 1, min(tick_end, until) // SLOT
        if slot >= stop:
            return False
        while clock.playing and slot < stop and tables.chains[slot % SLOTS]["first"] == NOBODY:
            slot += 1
        if not clock.playing or slot == stop:
            clock.slot = stop - 1
        else:
            chain: Row = tables.chains[slot % SLOTS]
            clock.slot, clock.current, chain.first = slot, chain.first, NOBODY
    return True


@inlined
def _schedule(tables: Tables, clock: Row, tick_end: int) -> None:
    """Move one tick's arrivals from the intake to the wheel."""
    intake: Row = tables.chains[_INTAKE]
    place = intake.first
    if clock.is_live:
        learn_delays(tables, clock, place, tick_end)
    while place != NOBODY and tables.flows[place]["arrival"] < tick_end:
        flow: Row = tables.flows[place]
        plan: Row = tables.plans[place]
        following = plan.next
        plan.start = flow.arrival + TICK + (wait_of(flow, clock) if clock.is_live else 0)
        plan.start += _AFTER_FIRST_FRAGMENTS * (flow.fragment == LATER_FRAGMENT)
        plan.answers, plan.unserved, plan.is_paired = is_answer(flow), False, False
        meet_peer(tables, clock, place)
        plan.due, plan.step, plan.steps = plan.start, 0, 1
        _append(tables, plan.due // SLOT % SLOTS, place)
        clock.playing += 1
        place = following
    intake.first = place
