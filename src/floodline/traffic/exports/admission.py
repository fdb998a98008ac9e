"""Whether a decoded record counts: not if it repeats another's report, or is thinned out under overload."""

import numpy as np

from floodline.compiled import inlined, subroutine
from floodline.traffic.exports.series import are_in_series, has_partner, note_shared_flow, weigh
from floodline.traffic.exports.state import PORTS, Count, DecoderState, Sign
from floodline.traffic.exports.tables import find, mixed, notice, place
from floodline.traffic.exports.times import wrapped
from floodline.traffic.record import MILLISECOND, SECOND, Row

NO_INTERFACE = 0
SAMPLE = -1  # as a duration: it is one packet, and no flow record

# Where a router saw a flow. HAIRPIN is an egress by the input interface, which some probes make up
# from the order of the addresses.
INGRESS, EGRESS, HAIRPIN = range(3)

# Milliseconds. How long a report of a flow is expected to be followed by the same router's next,
_FLOW_CLAIM, _SAMPLE_CLAIM = 90_000, 5000
_TIME_ERROR = 1000  # and how far two routers may differ on the time of one packet

_FEW_SAMPLES = 8  # a router may well miss a flow of which another has sampled fewer
_WATCHED = 300 * SECOND
_ALWAYS_KEPT = 1000  # packets. Thinning such records would save little, and make the rate jump
_EXPORTER_SHIFT = 5
_STIR = 0x2545F4914F6CDD1D


@inlined
def accept_record(
    state: DecoderState, row: Row, interface: int, side: int, rate: int, seen: int, age: int, duration: int
) -> int:
    """Set the row's `ingress`. Returns how many like it the row stands for: 0 if it is to be dropped.

    It tells of `seen` packets, sampled one in `rate`. Its `age` and `duration` are milliseconds.
    """
    run: Row = state.run[0]
    slot = find(state.ports, run, 0, interface)
    if slot < 0:
        slot = _new_port(state, interface)
    row.ingress = 0
    if slot >= 0:
        port: Row = state.ports[slot]
        row.ingress = port.value
        if side == INGRESS:
            port.used = run.time
        elif side == EGRESS and interface != NO_INTERFACE and port.used and run.time < port.used + _WATCHED:
            state.counts[Count.DUPLICATE_RECORDS.value] += 1  # it was counted as it came in
            return 0
    if _is_repeated(state, row, side != INGRESS, rate, seen, age, duration):
        return 0
    if run.thinning == 1 or row.packets >= _ALWAYS_KEPT:
        return 1
    run.random += 1
    if mixed(mixed(run.random, 0), 0) & (run.thinning - 1):
        state.counts[Count.SHED_RECORDS.value] += 1
        return 0
    return int(run.thinning)


@subroutine
def _new_port(state: DecoderState, interface: int) -> int:
    run: Row = state.run[0]
    slot = place(state, state.ports, PORTS, 0, interface)
    if slot >= 0:
        run.ingresses += 1
        state.ports[slot]["value"] = run.ingresses
        ingress: Row = state.ingresses[run.ingresses]
        ingress.exporter, ingress.is_named = run.exporter, interface != NO_INTERFACE
    return slot


@inlined
def _destination_hash(row: Row) -> int:
    return mixed(int(np.int64(row.destination_low)) ^ _STIR, int(np.int64(row.destination_high)))


@inlined
def record_hash(row: Row) -> int:
    """Not seeded, so that a file gives the same result each time. A collision only loses a flow's past."""
    ports = np.int64(row.protocol) << 32 | np.int64(row.source_port) << 16 | np.int64(row.destination_port)
    source = mixed(int(np.int64(row.source_low)) ^ _STIR, int(np.int64(row.source_high)))
    return mixed(source ^ int(ports), _destination_hash(row))


@inlined
def _is_repeated(
    state: DecoderState, row: Row, is_egress: bool, rate: int, seen: int, age: int, duration: int
) -> bool:
    """A flow belongs to the first that reports it, for as long as that one goes on."""
    run: Row = state.run[0]
    flow, now, span = record_hash(row), run.time // MILLISECOND, max(duration, 0)
    claim: Row = state.claims[flow & (len(state.claims) - 1)]
    reporter = run.exporter << _EXPORTER_SHIFT | run.version << 1 | is_egress
    is_claimed = claim.tag == flow >> 32 and claim.reporter != reporter and wrapped(claim.until - now) > 0
    destination = _destination_hash(row)
    rival, is_small = claim.reporter >> _EXPORTER_SHIFT, seen < _FEW_SAMPLES
    if is_claimed and claim.reporter == reporter ^ 1:  # two sides of one router need no choice from the user
        claim.reporter &= ~1
        state.counts[Count.DUPLICATE_RECORDS.value] += 1
        return True
    if is_claimed and rival != run.exporter:
        beyond, owners_span = wrapped(now - age - claim.end), wrapped(claim.end - claim.start)
        overlap = min(span - beyond, owners_span + beyond, span, owners_span)
        if overlap >= min(span, owners_span) // 2 - _TIME_ERROR:
            note_shared_flow(state.pairs, state.ingresses, row.ingress, claim.ingress, destination, run.time)
        # It has moved if it goes on where the owner's reports end, and the owner would have seen that.
        has_moved = duration != SAMPLE and beyond > _TIME_ERROR and overlap <= _TIME_ERROR
        is_claimed = not (has_moved and (rate == 1 or not is_small))
    # A flow's two reports are both weighed or neither, lest each router lose half of its flows to the other.
    is_weighed = has_partner(state.ingresses, row.ingress, run.time) and (
        claim.is_weighed != 0
        and rate > 1
        and are_in_series(state.pairs, state.ingresses, row.ingress, claim.ingress, destination, run.time)
        if is_claimed
        else is_small
    )
    is_repeated = is_claimed
    if is_weighed:
        leader = weigh(
            state.pairs, state.ingresses, state.leads, row.ingress, destination, seen, rate, run.time
        )
        if leader:
            is_repeated, rival = leader != row.ingress and rate > 1, state.ingresses[leader]["exporter"]
    if not is_claimed:
        claim.tag, claim.reporter, claim.ingress = flow >> 32, reporter, row.ingress
        claim.start, claim.end, claim.is_weighed = now - age - min(span, _FLOW_CLAIM), now - age, is_weighed
        claim.until = now + (_SAMPLE_CLAIM if duration == SAMPLE else _FLOW_CLAIM)
    if is_repeated:
        state.exporters[run.exporter]["rival"] = rival
        notice(state, Count.DUPLICATE_RECORDS.value, Sign.DUPLICATES.value)
    return bool(is_repeated)
