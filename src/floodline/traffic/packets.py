"""One IP packet to one row.

Lengths come from the IP header, and nothing past the length it states is read. Only a broken IP
header loses the row: floods send nonsense transport headers on purpose.
"""

from floodline.compiled import inlined, subroutine
from floodline.traffic.addresses import IPV4_MARK
from floodline.traffic.links import BAD_IP_HEADER, CUT_SHORT
from floodline.traffic.record import (
    EXTENSION_HEADERS,
    FIRST_FRAGMENT,
    FRAGMENT_HEADER,
    ICMP,
    ICMPV6,
    IPV6_EXTENDED,
    KNOWN_FLAGS,
    KNOWN_PAYLOAD_LENGTH,
    KNOWN_PORTS,
    KNOWN_TTL,
    LATER_FRAGMENT,
    TCP,
    UDP,
    UNFRAGMENTED,
    Bytes,
    Row,
)
from floodline.traffic.services import (
    DATAGRAM_HEADER,
    ECHOES,
    ECHOES_V6,
    IPV4_HEADER,
    IPV6_HEADER,
    TCP_HEADER,
)
from floodline.traffic.wire import big16, big32, big64, byte

DECODED = 0
MAX_EXTENSION_HEADERS = 16


_MORE_FRAGMENTS, _FRAGMENT_OFFSET = 0x2000, 0x1FFF
_EXTENSION_BITS = sum(1 << header for header in EXTENSION_HEADERS)
_PADDED_LENGTH = 50  # what Ethernet pads the shortest packet to, with its checksum


@inlined
def decode_ip(data: Bytes, at: int, end: int, wire_end: int, row: Row) -> int:
    """Fill the fields of `row` that the packet itself gives. Returns DECODED or a negative reason.

    The captured bytes stop at `end`; uncut, they would have stopped at `wire_end`.
    """
    if at + IPV4_HEADER > end:
        return CUT_SHORT
    version = byte(data, at, end) >> 4
    if version == 4:
        # Segmentation offload and BIG TCP leave the length at zero.
        length = big16(data, at + 2, end) or wire_end - at
        transport, protocol, fragment = ipv4_contents(data, at, end)
        if not IPV4_HEADER <= transport - at <= length:
            return BAD_IP_HEADER
        row.ttl = byte(data, at + 8, end)
        row.source_high = row.destination_high = row.wrapping = 0
        row.source_low = IPV4_MARK << 32 | big32(data, at + 12, end)
        row.destination_low = IPV4_MARK << 32 | big32(data, at + 16, end)
        end = min(end, at + length)
    elif version == 6:
        if at + IPV6_HEADER > end:
            return CUT_SHORT
        length = IPV6_HEADER + big16(data, at + 4, end)
        if length == IPV6_HEADER and wire_end - at > _PADDED_LENGTH:
            length = wire_end - at
        row.ttl = byte(data, at + 7, end)
        row.source_high, row.source_low = big64(data, at + 8, end), big64(data, at + 16, end)
        row.destination_high, row.destination_low = big64(data, at + 24, end), big64(data, at + 32, end)
        end = min(end, at + length)
        transport, protocol, fragment = ipv6_contents(data, at, end)
        row.wrapping = IPV6_EXTENDED if _is_extended(data, at, end) else 0
    else:
        return BAD_IP_HEADER

    row.offset, row.captured, row.ip_length = at, end - at, length
    row.protocol, row.fragment = protocol, fragment
    row.source_port = row.destination_port = row.window = row.tcp_flags = 0
    row.icmp_type = row.icmp_code = row.quoted_protocol = 0
    if fragment == LATER_FRAGMENT:
        header, known = 0, KNOWN_PAYLOAD_LENGTH
    else:
        header, known = _decode_transport(data, transport, end, protocol, row)
    payload_start = min(transport - at + header, length)
    row.payload_start = payload_start if known & KNOWN_PAYLOAD_LENGTH else 0
    row.payload_length = length - payload_start if known & KNOWN_PAYLOAD_LENGTH else 0
    row.known = known | KNOWN_TTL
    return DECODED


@inlined
def ipv4_contents(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """Where the transport header starts, its protocol, and the kind of fragment."""
    flags = big16(data, at + 6, end)
    fragment = FIRST_FRAGMENT if flags & _MORE_FRAGMENTS else UNFRAGMENTED
    if flags & _FRAGMENT_OFFSET:
        fragment = LATER_FRAGMENT
    return at + (byte(data, at, end) & 15) * 4, byte(data, at + 9, end), fragment


@inlined
def ipv6_contents(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """The same for IPv6. A chain that is cut or too long ends at an extension header."""
    protocol, fragment = byte(data, at + 6, end), UNFRAGMENTED
    at += IPV6_HEADER
    headers = 0
    while _is_extension(protocol) and at + 8 <= end and headers < MAX_EXTENSION_HEADERS:
        size = 8 + byte(data, at + 1, end) * 8
        if protocol == FRAGMENT_HEADER:
            size, offset_and_more = 8, big16(data, at + 2, end)
            if offset_and_more >> 3:
                return at + size, byte(data, at, end), LATER_FRAGMENT
            if offset_and_more & 1:
                fragment = FIRST_FRAGMENT
        at, protocol, headers = at + size, byte(data, at, end), headers + 1
    return at, protocol, fragment


@inlined
def _is_extended(data: Bytes, at: int, end: int) -> bool:
    following = byte(data, at + 6, end)
    if following == FRAGMENT_HEADER and at + IPV6_HEADER < end:
        following = byte(data, at + IPV6_HEADER, end)
    return _is_extension(following)


@inlined
def _is_extension(protocol: int) -> bool:
    return protocol < 64 and _EXTENSION_BITS >> protocol & 1 != 0


@inlined
def _decode_transport(data: Bytes, at: int, end: int, protocol: int, row: Row) -> tuple[int, int]:
    """Fill the transport fields. Returns the header's length and the `known` bits."""
    known = KNOWN_PORTS if at + 4 <= end else 0
    if protocol in (TCP, UDP):
        row.source_port, row.destination_port = _ports(data, at, end)
        if protocol == UDP:
            return DATAGRAM_HEADER, known | KNOWN_PAYLOAD_LENGTH
        if at + 16 > end:
            return 0, known
        row.tcp_flags, row.window = byte(data, at + 13, end), big16(data, at + 14, end)
        header = max((byte(data, at + 12, end) >> 4) * 4, TCP_HEADER)
        return header, known | KNOWN_FLAGS | KNOWN_PAYLOAD_LENGTH
    if protocol in (ICMP, ICMPV6):
        if known:
            _decode_icmp(data, at, end, protocol, row)
        return DATAGRAM_HEADER, known | KNOWN_PAYLOAD_LENGTH
    return 0, KNOWN_PAYLOAD_LENGTH


@subroutine
def _decode_icmp(data: Bytes, at: int, end: int, protocol: int, row: Row) -> None:
    icmp_type = byte(data, at, end)
    row.icmp_type, row.icmp_code = icmp_type, byte(data, at + 1, end)
    if icmp_type in (3, 4, 5, 11, 12) if protocol == ICMP else 1 <= icmp_type <= 4:  # an error
        quoted = at + DATAGRAM_HEADER
        if byte(data, quoted, end) >> 4 != (4 if protocol == ICMP else 6):
            return
        if protocol == ICMP:
            at, protocol, fragment = ipv4_contents(data, quoted, end)
        else:
            at, protocol, fragment = ipv6_contents(data, quoted, end)
        row.quoted_protocol = protocol
        if fragment == LATER_FRAGMENT or at < quoted + IPV4_HEADER:
            return
        if protocol in (TCP, UDP):
            row.destination_port, row.source_port = _ports(data, at, end)
        icmp_type = byte(data, at, end)
    if (protocol == ICMP and icmp_type in ECHOES) or (protocol == ICMPV6 and icmp_type in ECHOES_V6):
        row.source_port = row.destination_port = big16(data, at + 4, end)


@inlined
def _ports(data: Bytes, at: int, end: int) -> tuple[int, int]:
    both = big32(data, at, end)
    return both >> 16, both & 0xFFFF
