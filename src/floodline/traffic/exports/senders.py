"""From what `recvmmsg` filled in to datagrams, for the senders that are allowed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from floodline.compiled import kernel
from floodline.traffic.addresses import IPV4_MARK, Network, halves
from floodline.traffic.record import Bytes, Row, Rows
from floodline.traffic.wire import big16, big32, big64

NAME_SIZE = 32  # room for a sockaddr_in6

_RANGE = np.dtype([(name, "u8") for name in ("first_high", "first_low", "last_high", "last_low", "is_ipv4")])


def ranges_of(networks: Sequence[Network]) -> Rows:
    ranges = [
        (*halves(network.network_address), *halves(network.broadcast_address), network.version == 4)
        for network in networks
    ]
    return np.array(ranges, _RANGE)


@kernel
def admit_senders(
    names: Bytes,
    lengths: NDArray[np.uint32],
    is_ipv6: bool,
    port: int,
    stride: int,
    allowed: Rows,
    times: NDArray[np.int64],
    datagrams: Rows,
) -> int:
    """Returns how many datagrams were written. If any was refused, the row after them names a sender."""
    count, refused_high, refused_low = 0, 0, 0
    for index in range(len(lengths)):
        at, end = index * NAME_SIZE, len(names)
        if is_ipv6:
            high, low = big64(names, at + 8, end), big64(names, at + 16, end)
        else:
            high, low = 0, IPV4_MARK << 32 | big32(names, at + 4, end)
        for place in range(len(allowed)):
            span: Row = allowed[place]
            if (
                span.first_low <= np.uint64(low) <= span.last_low
                and span.first_high <= np.uint64(high) <= span.last_high
                and (span.is_ipv4 != 0) == (high == 0 and low >> 32 == IPV4_MARK)
            ):
                datagram: Row = datagrams[count]
                datagram.time, datagram.high, datagram.low = times[index], high, low
                datagram.offset, datagram.length = index * stride, lengths[index]
                datagram.ports = big16(names, at + 2, end) << 16 | port
                count += 1
                break
        else:
            refused_high, refused_low = high, low
    if count < len(lengths):
        refused: Row = datagrams[count]
        refused.high, refused.low = refused_high, refused_low
    return count
