"""What a datagram's header tells of its exporter: a wrong clock, and lost datagrams."""

from floodline.compiled import subroutine
from floodline.traffic.exports.state import IPFIX, NETFLOW5, SFLOW, Count, DecoderState, Sign
from floodline.traffic.exports.tables import show
from floodline.traffic.exports.times import wrapped
from floodline.traffic.record import SECOND, Row

UNKNOWN = -1

_CLOCK_TOLERANCE = 60  # seconds
_LATEST, _MOST_LOST = 64, 100_000  # datagrams. A greater step back or ahead is a new numbering
_MEMORY = 20_000  # datagrams
_TOLERATED_LOSS = 100  # one in this many


@subroutine
def greet(state: DecoderState) -> None:
    """Before the datagram is read."""
    run: Row = state.run[0]
    exporter: Row = state.exporters[run.exporter]
    exporter.first, exporter.last = exporter.first or run.time, run.time
    skew = wrapped(run.clock // 1000 - (run.time + run.wall_offset) // SECOND)
    if run.version != SFLOW and abs(skew) > _CLOCK_TOLERANCE:
        exporter.skew = skew
        show(state, Sign.WRONG_CLOCK.value)


@subroutine
def count_losses(state: DecoderState, sequence: int, records: int) -> None:
    """After it. NetFlow v5 and IPFIX number their records, the others their datagrams."""
    run: Row = state.run[0]
    exporter: Row = state.exporters[run.exporter]
    stream: Row = state.streams[run.stream]
    exporter.received += 1
    if exporter.received >= _MEMORY:
        exporter.received, exporter.lost = exporter.received // 2, exporter.lost // 2
    if run.version not in (NETFLOW5, IPFIX):
        records = 1
    step, usual = wrapped(sequence - stream.sequence), max(records, stream.records, 1)
    if stream.heard and -_LATEST * usual <= step < 0 and sequence:
        if exporter.lost and records:
            state.counts[Count.DATAGRAMS_LATE.value] += 1
            exporter.lost -= 1
            if not exporter.lost:
                exporter.signs[Sign.LOSS.value] = 0
        return
    # Some exporters count a datagram's own records into its number.
    if stream.heard and records != UNKNOWN and stream.records != UNKNOWN and step != records:
        lost = (step - stream.records + (usual - 1) // 2) // usual
        if 0 < lost <= _MOST_LOST:
            state.counts[Count.DATAGRAMS_LOST.value] += lost
            exporter.lost += lost
            if exporter.lost * _TOLERATED_LOSS >= exporter.received:
                show(state, Sign.LOSS.value)
    stream.heard, stream.sequence, stream.records = 1, sequence, records
