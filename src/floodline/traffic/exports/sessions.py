"""An exporter's sessions, and what their headers show: restarts, a wrong clock and lost datagrams.

Several exporting processes may share an address, each with templates and sequence numbers of its own.
UDP ports tell them apart, unless a relay hides those; then their uptimes do. A process that restarts
is a new session. One that only changes its port goes on with its numbering, and stays the same session.
"""

from floodline.compiled import inlined, subroutine
from floodline.traffic.exports.state import (
    IPFIX,
    MAX_SESSIONS,
    NETFLOW5,
    SESSION_SHIFT,
    SFLOW,
    Count,
    DecoderState,
    Fault,
)
from floodline.traffic.exports.tables import find, note_fault
from floodline.traffic.exports.templates import is_current
from floodline.traffic.exports.times import wrapped
from floodline.traffic.record import MILLISECOND, SECOND, Row

_JUST_STARTED, _REORDERING = 600_000, 10_000  # milliseconds of uptime

UNCOUNTED = -1

_CLOCK_TOLERANCE = 60  # seconds
_MOST_LATE, _MOST_LOST = 64, 100_000  # datagrams. A greater step back or ahead is a new numbering
_LOSS_WINDOW = 20_000  # datagrams
_TOLERATED_LOSS = 100  # one in this many


@inlined
def _scope_of(run: Row, session: int) -> int:
    return int(run.scope & ((1 << SESSION_SHIFT) - 1) | session << SESSION_SHIFT)


@subroutine
def choose_session(state: DecoderState, sequence: int) -> bool:
    """Put the session of the current datagram into its scope. Returns whether that one begins with it."""
    run: Row = state.run[0]
    exporter: Row = state.exporters[run.exporter]
    best = best_fit = best_seen = spare = 0
    spare_seen, restarted = 1 << 62, -1
    for session in range(min(exporter.sessions + 1, MAX_SESSIONS)):
        slot = find(state.stream_keys, run, _scope_of(run, session), 0)
        stream: Row = state.streams[slot]
        last_seen = stream.last_number if slot >= 0 else -1
        if last_seen < spare_seen:
            spare, spare_seen = session, last_seen
        if slot < 0:
            continue
        fit = _fit(run, stream, run.time - state.stream_keys[slot]["used"], sequence)
        if fit > best_fit or (fit == best_fit and last_seen > best_seen):
            best, best_fit, best_seen = session, fit, last_seen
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
    """How well the current datagram continues a stream: 0 for not at all."""
    if not stream.is_seen:  # it was saved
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
    stream.last_number = state.counts[Count.DATAGRAMS.value]
    if is_new:
        stream.is_seen, stream.first_number = 0, stream.last_number
        stream.generation[0] += stream.is_superseded
        stream.generation[1] += stream.is_superseded
    stream.ports, stream.uptime, stream.is_superseded = run.ports, run.uptime, 0


@inlined
def find_template(state: DecoderState, number: int) -> int:
    """The slot of a template that is in force, or -1."""
    run: Row = state.run[0]
    slot = find(state.template_keys, run, run.scope, number)
    if slot < 0:
        return _template_of_other_session(state, number)
    return slot if is_current(state, state.templates[slot]) else -1


@subroutine
def _template_of_other_session(state: DecoderState, number: int) -> int:
    """From a session that sends no data beside this one, and so is the same process on another port."""
    run: Row = state.run[0]
    stream: Row = state.streams[run.stream]
    found, latest = -1, -1
    for session in range(state.exporters[run.exporter]["sessions"]):
        slot = find(state.template_keys, run, _scope_of(run, session), number)
        template: Row = state.templates[slot]
        if slot >= 0 and is_current(state, template):
            other: Row = state.streams[template.stream]
            has_stopped = other.data_number < stream.first_number
            if has_stopped and not other.is_superseded and other.last_number > latest:
                found, latest = slot, other.last_number
    return found


@subroutine
def note_arrival(state: DecoderState) -> None:
    """Before the datagram is read: note when it came, and check the exporter's clock."""
    run: Row = state.run[0]
    exporter: Row = state.exporters[run.exporter]
    exporter.first, exporter.last = exporter.first or run.time, run.time
    skew = wrapped(run.clock // 1000 - (run.time + run.wall_offset) // SECOND)
    if run.version != SFLOW and abs(skew) > _CLOCK_TOLERANCE:
        exporter.skew = skew
        note_fault(state, Fault.WRONG_CLOCK.value)


@subroutine
def count_losses(state: DecoderState, sequence: int, records: int) -> None:
    """After it is read. NetFlow v5 and IPFIX number their records, the others their datagrams."""
    run: Row = state.run[0]
    exporter: Row = state.exporters[run.exporter]
    stream: Row = state.streams[run.stream]
    exporter.received += 1
    if exporter.received >= _LOSS_WINDOW:
        exporter.received, exporter.lost = exporter.received // 2, exporter.lost // 2
    if run.version not in (NETFLOW5, IPFIX):
        records = 1
    step, usual = wrapped(sequence - stream.sequence), max(records, stream.records, 1)
    if stream.is_seen and -_MOST_LATE * usual <= step < 0 and sequence:
        if exporter.lost and records:
            state.counts[Count.DATAGRAMS_LATE.value] += 1
            exporter.lost -= 1
            if not exporter.lost:
                exporter.faults[Fault.LOSS.value] = 0
        return
    # Some exporters count a datagram's own records into its number.
    if stream.is_seen and records != UNCOUNTED and stream.records != UNCOUNTED and step != records:
        lost = (step - stream.records + (usual - 1) // 2) // usual
        if 0 < lost <= _MOST_LOST:
            state.counts[Count.DATAGRAMS_LOST.value] += lost
            exporter.lost += lost
            if exporter.lost * _TOLERATED_LOSS >= exporter.received:
                note_fault(state, Fault.LOSS.value)
    stream.is_seen, stream.sequence, stream.records = 1, sequence, records
