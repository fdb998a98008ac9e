"""Whether a decoded record counts: not if it repeats another's report, or is thinned out under overload."""

import numpy as np

from floodline.compiled import inlined, subroutine
from floodline.traffic.exports.state import PORTS, Count, Sign, State
from floodline.traffic.exports.tables import find, mixed, notice, place
from floodline.traffic.record import SECOND, Row

NO_INTERFACE = 0

# How long a report of a flow is expected to be followed by the same router's next.
FLOW_CLAIM, SAMPLE_CLAIM = 90 * SECOND, 5 * SECOND

_WATCHED = 300 * SECOND
_ALWAYS_KEPT = 1000  # packets. Thinning such records would save little, and make the rate jump
_EXPORTER_SHIFT = 5
_STIR = 0x2545F4914F6CDD1D


@inlined
def admit(state: State, row: Row, interface: int, is_egress: bool, claim_for: int) -> int:
    """Set the row's `ingress`. Returns how many like it the row stands for: 0 if it is to be dropped."""
    run: Row = state.run[0]
    slot = find(state.ports, run, 0, interface)
    if slot < 0:
        slot = _new_port(state, interface)
    row.ingress = 0
    if slot >= 0:
        port: Row = state.ports[slot]
        row.ingress = port.value
        if not is_egress:
            port.used = run.time
        elif interface != NO_INTERFACE and port.used and run.time < port.used + _WATCHED:
            state.counts[Count.DUPLICATE_RECORDS.value] += 1  # it was counted as it came in
            return 0
    if _is_claimed(state, row, is_egress, claim_for):
        return 0
    if run.thinning == 1 or row.packets >= _ALWAYS_KEPT:
        return 1
    run.random += 1
    if mixed(mixed(run.random, 0), 0) & (run.thinning - 1):
        state.counts[Count.SHED_RECORDS.value] += 1
        return 0
    return int(run.thinning)


@subroutine
def _new_port(state: State, interface: int) -> int:
    run: Row = state.run[0]
    slot = place(state, state.ports, PORTS, 0, interface)
    if slot >= 0:
        run.ports += 1
        state.ports[slot]["value"] = run.ports
    return slot


@inlined
def _is_claimed(state: State, row: Row, is_egress: bool, claim_for: int) -> bool:
    """A flow belongs to the first that reports it, for as long as that one goes on."""
    run: Row = state.run[0]
    # Not seeded, so that a file gives the same result each time. A collision only ends a claim early.
    ports = np.int64(row.protocol) << 32 | np.int64(row.source_port) << 16 | np.int64(row.destination_port)
    source = mixed(int(np.int64(row.source_low)) ^ _STIR, int(np.int64(row.source_high)))
    destination = mixed(int(np.int64(row.destination_low)) ^ _STIR, int(np.int64(row.destination_high)))
    flow = mixed(source ^ int(ports), destination)
    claim: Row = state.claims[flow & (len(state.claims) - 1)]
    reporter = run.exporter << _EXPORTER_SHIFT | run.version << 1 | is_egress
    if claim.tag != flow >> 32 or claim.reporter == reporter or claim.until <= run.time:
        claim.tag, claim.reporter, claim.until = flow >> 32, reporter, run.time + claim_for
        return False
    if claim.reporter == reporter ^ 1:  # the two sides of one router, which need no choice from the user
        claim.reporter &= ~1
        state.counts[Count.DUPLICATE_RECORDS.value] += 1
    else:
        state.exporters[run.exporter]["rival"] = claim.reporter >> _EXPORTER_SHIFT
        notice(state, Count.DUPLICATE_RECORDS.value, Sign.DUPLICATES.value)
    return True
