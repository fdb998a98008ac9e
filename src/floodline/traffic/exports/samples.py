"""One sampled packet to its rows, for sFlow and for IPFIX's packet reports."""

from floodline.compiled import subroutine
from floodline.traffic.exports.admission import SAMPLE, accept_record
from floodline.traffic.exports.rates import rate_to_use
from floodline.traffic.exports.state import MAX_RATE, Count, DecoderState
from floodline.traffic.frames import decode_frame
from floodline.traffic.record import SAMPLED, Bytes, Row, Rows

LINK_RAW = 101


@subroutine
def decode_sample(
    state: DecoderState, data: Bytes, at: int, end: int, length: int, link: int, samples: Rows
) -> int:
    """Write the next rows from the start of a frame of `length` bytes. Returns how many."""
    run: Row = state.run[0]
    return max(decode_frame(data, at, end, max(at + length, end), link, run.time, samples, run.samples), 0)


@subroutine
def keep_sample(
    state: DecoderState, samples: Rows, rows: int, stated: int, interface: int, side: int, dropped: int
) -> None:
    """Count the rows that were just written. They also stand for `dropped` packets."""
    run: Row = state.run[0]
    if not rows:
        state.counts[Count.SAMPLES_WITHOUT_IP.value] += 1
        return
    outermost: Row = samples[run.samples + rows - 1]
    rate = rate_to_use(state, stated)
    rate = min(rate + dropped, MAX_RATE) * accept_record(
        state, outermost, interface, side, rate, 1, 0, SAMPLE
    )
    if not rate:
        return
    for index in range(run.samples, run.samples + rows):
        row: Row = samples[index]
        row.packets, row.ingress = rate, outermost.ingress
        row.known |= SAMPLED if rate > 1 else 0
    run.samples += rows
    state.counts[Count.PACKET_SAMPLES.value] += 1
