"""What a flow needs of a packet beyond its row: the transport header's length, and a fragment's ports."""

import numpy as np

from floodline.compiled import inlined, subroutine
from floodline.measure.flows.counting import signed
from floodline.measure.flows.state import FRAGMENTED_PACKETS, MICROSECONDS
from floodline.measure.hashing import address_hash, combine
from floodline.measure.targets import is_ipv4
from floodline.traffic.packets import ipv4_contents, ipv6_contents
from floodline.traffic.record import (
    FIRST_FRAGMENT,
    ICMP,
    ICMPV6,
    KNOWN_PAYLOAD_LENGTH,
    LATER_FRAGMENT,
    MICROSECOND,
    TCP,
    UDP,
    Bytes,
    Row,
    Rows,
)
from floodline.traffic.services import DATAGRAM_HEADER, IPV4_HEADER, IPV6_HEADER, TCP_HEADER
from floodline.traffic.wire import big16, big32

_IPV4_IDENTIFICATION = 4
_REASSEMBLY_TIME = 30 * MICROSECONDS


@inlined
def microseconds_of(row: Row) -> int:
    return int(row.time // MICROSECOND)


@inlined
def header_length(row: Row, data: Bytes) -> int:
    """Of TCP with its options, UDP or ICMP; else 0."""
    if row.fragment == LATER_FRAGMENT or not row.known & KNOWN_PAYLOAD_LENGTH:
        return 0
    if row.protocol != TCP:
        return DATAGRAM_HEADER if row.protocol == UDP or row.protocol == ICMP or row.protocol == ICMPV6 else 0
    headers = signed(row.ip_length) - signed(row.payload_length)
    ip_header = IPV4_HEADER if is_ipv4(row.source_high, row.source_low) else IPV6_HEADER
    if headers > ip_header + TCP_HEADER and _end_of(row, data):  # the options may be IP's
        ip_header = _transport_start(row, data) - row.offset
    return max(headers - ip_header, 0)


@inlined
def _end_of(row: Row, data: Bytes) -> int:
    """Where the packet's bytes end, or 0 if the batch does not hold them."""
    is_held = row.captured != 0 and 0 <= row.offset <= len(data) - row.captured
    return int(row.offset + row.captured) if is_held else 0


@inlined
def _is_version_4(row: Row, data: Bytes) -> bool:
    return bool(data[row.offset] >> 4 == 4)


@subroutine
def _transport_start(row: Row, data: Bytes) -> int:
    if _is_version_4(row, data):
        return ipv4_contents(data, row.offset, _end_of(row, data))[0]
    return ipv6_contents(data, row.offset, _end_of(row, data))[0]


@inlined
def _identification(row: Row, data: Bytes) -> int:
    end = _end_of(row, data)
    if not end:
        return 0
    if _is_version_4(row, data):
        return big16(data, row.offset + _IPV4_IDENTIFICATION, end)
    return big32(data, _transport_start(row, data) - 4, end)  # the end of the fragment header


@subroutine
def as_first_fragment(first_fragments: Rows, row: Row, data: Bytes) -> tuple[int, int, int]:
    """A fragment's ports and kind: those of its packet's first fragment, if that came before it."""
    source = address_hash(row.source_high, row.source_low, np.uint64(row.protocol))
    destination = address_hash(row.destination_high, row.destination_low, np.uint64(0))
    packet = combine(source, destination + np.uint64(_identification(row, data)))
    first: Row = first_fragments[packet & np.uint64(FRAGMENTED_PACKETS - 1)]
    if row.fragment == FIRST_FRAGMENT:
        first.packet, first.time, first.kind = packet, microseconds_of(row), row.kind
        first.source_port, first.destination_port = row.source_port, row.destination_port
    elif first.packet == packet and abs(microseconds_of(row) - first.time) <= _REASSEMBLY_TIME:
        return first.source_port, first.destination_port, first.kind
    return row.source_port, row.destination_port, row.kind
