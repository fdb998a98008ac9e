"""Data sets that wait for a template or a sampling rate, each kept as a datagram of its own."""

from floodline.compiled import inlined, subroutine
from floodline.traffic.exports.state import HOLD, IPFIX, DecoderState
from floodline.traffic.record import SECOND, Bytes, Row

NETFLOW9_HEADER, IPFIX_HEADER = 20, 16

_RETRY_PAUSE = SECOND // 10  # trying all that waits is too slow to do for each datagram


@subroutine
def hold(state: DecoderState, data: Bytes, at: int, end: int) -> bool:
    """Keep the set `data[at:end]`. False if it has waited long enough, or there is no room."""
    run: Row = state.run[0]
    header = IPFIX_HEADER if run.version == IPFIX else NETFLOW9_HEADER
    length = header + end - at
    if run.retrying and run.time + HOLD <= run.now:
        return False
    if run.held == len(state.held) or run.held_bytes + length > len(state.held_data):
        return False
    for index in range(length):
        source = run.start + index if index < header else at + index - header
        state.held_data[run.held_bytes + index] = data[source]
    held: Row = state.held[run.held]
    held.time = run.time
    held.high = run.high
    held.low = run.low
    held.offset = run.held_bytes
    held.length = length
    held.ports = run.scope  # its session is settled
    run.held += 1
    run.held_bytes += length
    run.retry_at = min(run.retry_at, max(run.time + HOLD, run.now + _RETRY_PAUSE))
    return True


@inlined
def note_learning(run: Row) -> None:
    if run.held:
        run.has_learned = 1
        run.retry_at = min(run.retry_at, run.time + _RETRY_PAUSE)
