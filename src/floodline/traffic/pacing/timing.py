"""When a flow starts to play.

Live, the past cannot be changed, so traffic is replayed as it was, late by the delay that its
records need to arrive. That spreads a flush over the time that it covers, and costs a steady
exporter next to nothing. A flow that lasted longer than the delay starts about when it arrives.
"""

import numpy as np

from floodline.compiled import inlined
from floodline.traffic.pacing.state import (
    CLOSED_TCP,
    DATAGRAMS,
    EXPIRIES,
    LONGEST_DELAY,
    NOBODY,
    OPEN_TCP,
    OTHERS,
    PEERS,
    SLOT,
    TICK,
    Tables,
)
from floodline.traffic.pacing.unfolding import IS_SERVICE_PORT, has_data
from floodline.traffic.record import ACK, FIN, RST, SECOND, SYN, TCP, UDP, Row

_BRIEF = SECOND  # the delay covers this much of a flow's duration
_FEWEST_FOR_A_BURST = 8
_STRAGGLERS, _STRAGGLERS_ONE_IN = 3, 50  # so few records do not make all the others wait
_CATCHING_UP = 20  # the delay shrinks by one part in this many of the time that passes
_USUAL_FLUSH = 60 * SECOND
_PATIENCE = SECOND  # for the other direction, which may come in another datagram


@inlined
def _expiry_of(flow: Row) -> int:
    if flow.protocol == TCP:
        return CLOSED_TCP if flow.tcp_flags & (FIN | RST) else OPEN_TCP
    return DATAGRAMS if flow.protocol == UDP else OTHERS


@inlined
def learn_delays(tables: Tables, clock: Row, place: int, tick_end: int) -> None:
    """From one tick's arrivals, which begin at `place`."""
    flows, plans, lags = tables.flows, tables.plans, tables.lags
    count, least, most = 0, lags.shape[1], 0
    while place != NOBODY and flows[place]["arrival"] < tick_end:
        flow: Row = flows[place]
        lag = max(flow.age + min(flow.duration, _BRIEF), 0) // TICK
        if lag < lags.shape[1]:
            lags[_expiry_of(flow), lag] += 1
            count, least, most = count + 1, min(least, lag), max(most, lag)
        place = plans[place]["next"]
    shrinkage, clock.learned_at = (tick_end - clock.learned_at) // _CATCHING_UP, tick_end
    for expiry in range(EXPIRIES):
        delay, later = max(clock.delays[expiry] - shrinkage, 0), 0
        for lag in range(most, least - 1, -1):
            later += lags[expiry, lag]
            lags[expiry, lag] = 0
            if count >= _FEWEST_FOR_A_BURST and later > max(_STRAGGLERS, count // _STRAGGLERS_ONE_IN):
                delay = max(delay, (lag + 1) * TICK)
        clock.delays[expiry] = delay


@inlined
def wait_of(flow: Row, clock: Row) -> int:
    delay, lag = clock.delays[_expiry_of(flow)], flow.age + flow.duration
    if lag <= delay:
        return int(delay - lag)
    if flow.age < _BRIEF:  # it may still be going on
        return int(max(flow.age, 0))
    if flow.age <= delay:
        return int(delay - flow.age)
    # Late by whole periods, such flows keep their distances from each other.
    return int(-lag % (_USUAL_FLUSH if flow.age >= LONGEST_DELAY - _BRIEF else max(delay, TICK)))


@inlined
def meet_peer(tables: Tables, clock: Row, place: int) -> None:
    """Start the two directions of a flow together, the asking side first. A start only moves later."""
    flow: Row = tables.flows[place]
    plan: Row = tables.plans[place]
    peer: Row = tables.peers[(plan.key >> np.uint64(40)) & np.uint64(PEERS - 1)]
    if peer.tag != np.uint32(plan.key ^ np.uint64(1)):
        peer.tag, peer.place = np.uint32(plan.key), place
        if clock.is_live and flow.sampling == 1 and _needs_its_peer(flow):
            plan.start += _PATIENCE
        return
    other: Row = tables.plans[peer.place]
    if other.key != plan.key ^ np.uint64(1) or other.step != 0:  # it is playing already
        peer.tag, peer.place = np.uint32(plan.key), place
        return
    peer.tag, plan.is_paired, other.is_paired = 0, True, True
    other_flow: Row = tables.flows[peer.place]
    later = _began(flow, clock) - _began(other_flow, clock)
    both_open = flow.protocol == TCP and flow.tcp_flags & other_flow.tcp_flags & (SYN | ACK) == SYN | ACK
    if later and both_open and IS_SERVICE_PORT[flow.source_port] == IS_SERVICE_PORT[flow.destination_port]:
        plan.answers, other.answers = later > 0, later < 0
    start = max(plan.start, other.start)
    plan.start = start + SLOT * (plan.answers or not other.answers)
    other.start = other.due = start + SLOT * (other.answers and not plan.answers)
    if flow.protocol == TCP and flow.sampling == 1:
        plan.unserved, other.unserved = not has_data(other_flow), not has_data(flow)


@inlined
def _began(flow: Row, clock: Row) -> int:
    return int(flow.arrival - clock.is_live * (flow.age + flow.duration))


@inlined
def _needs_its_peer(flow: Row) -> bool:
    """Alone, it would look like a reflection, or like a connection that is not served."""
    if flow.protocol == TCP:
        return bool(flow.tcp_flags & (SYN | ACK) == SYN | ACK)
    return bool(flow.protocol == UDP and IS_SERVICE_PORT[flow.source_port])
