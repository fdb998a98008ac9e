"""Several exporting processes on one address, each with templates and numbering of its own.

UDP ports tell them apart, unless a relay hides those; then their uptimes do. A process that restarts
is a new session. One that only changes its port goes on with its numbering, and stays the same session.
"""

from floodline.compiled import inlined, subroutine
from floodline.traffic.exports.state import MAX_SESSIONS, SESSION_SHIFT, Count, DecoderState
from floodline.traffic.exports.tables import find
from floodline.traffic.exports.templates import is_current
from floodline.traffic.exports.times import wrapped
from floodline.traffic.record import MILLISECOND, Row

_JUST_STARTED, _REORDERING = 600_000, 10_000  # milliseconds of uptime


@inlined
def _scope_of(run: Row, session: int) -> int:
    return int(run.scope & ((1 << SESSION_SHIFT) - 1) | session << SESSION_SHIFT)


@subroutine
def choose_session(state: DecoderState, sequence: int) -> bool:
    """Put the session of the datagram in hand into its scope. Returns whether that one begins with it."""
    run: Row = state.run[0]
    exporter: Row = state.exporters[run.exporter]
    best = best_fit = best_turn = spare = 0
    spare_turn, restarted = 1 << 62, -1
    for session in range(min(exporter.sessions + 1, MAX_SESSIONS)):
        slot = find(state.stream_keys, run, _scope_of(run, session), 0)
        stream: Row = state.streams[slot]
        turn = stream.last_turn if slot >= 0 else -1
        if turn < spare_turn:
            spare, spare_turn = session, turn
        if slot < 0:
            continue
        fit = _fit(run, stream, run.time - state.stream_keys[slot]["used"], sequence)
        if fit > best_fit or (fit == best_fit and turn > best_turn):
            best, best_fit, best_turn = session, fit, turn
        is_younger = run.uptime < min(_JUST_STARTED, stream.uptime - _REORDERING)
        if is_younger and sequence < stream.sequence and not stream.is_superseded:
            restarted = slot
    if not best_fit and restarted >= 0:  # the old templates' numbers may now mean other fields
        state.counts[Count.RESTARTS.value] += 1
        state.streams[restarted]["is_superseded"] = 1
    session = best if best_fit else spare
    exporter.sessions = max(exporter.sessions, session + 1)
    run.scope = _scope_of(run, session)
    return not best_fit


@inlined
def _fit(run: Row, stream: Row, silence: int, sequence: int) -> int:
    """How well the datagram in hand continues a stream: 0 for not at all."""
    if not stream.heard:  # it was saved
        return 1
    is_in_time = -_REORDERING <= wrapped(run.uptime - stream.uptime) <= silence // MILLISECOND + _REORDERING
    is_next = stream.records > 0 and wrapped(sequence - stream.sequence) == stream.records
    if stream.ports == run.ports:
        return 3 if is_in_time and is_next else 2 if is_in_time or is_next else 0
    return 1 if is_in_time and is_next else 0


@inlined
def join_session(state: DecoderState, is_new: bool) -> None:
    run: Row = state.run[0]
    stream: Row = state.streams[run.stream]
    stream.last_turn = state.counts[Count.DATAGRAMS.value]
    if is_new:
        stream.heard, stream.first_turn = 0, stream.last_turn
        stream.generation[0] += stream.is_superseded
        stream.generation[1] += stream.is_superseded
    stream.ports, stream.uptime, stream.is_superseded = run.ports, run.uptime, 0


@inlined
def find_template(state: DecoderState, number: int) -> int:
    """The slot of a template that is in force, or -1."""
    run: Row = state.run[0]
    slot = find(state.template_keys, run, run.scope, number)
    if slot < 0:
        return _borrowed(state, number)
    return slot if is_current(state, state.templates[slot]) else -1


@subroutine
def _borrowed(state: DecoderState, number: int) -> int:
    """From a session that sends no data beside this one, and so is the same process on another port."""
    run: Row = state.run[0]
    stream: Row = state.streams[run.stream]
    found, latest = -1, -1
    for session in range(state.exporters[run.exporter]["sessions"]):
        slot = find(state.template_keys, run, _scope_of(run, session), number)
        template: Row = state.templates[slot]
        if slot >= 0 and is_current(state, template):
            lender: Row = state.streams[template.stream]
            if (
                not lender.is_superseded
                and lender.data_turn < stream.first_turn
                and lender.last_turn > latest
            ):
                found, latest = slot, lender.last_turn
    return found
