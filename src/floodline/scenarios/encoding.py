"""Simulated packets to pcap records: Ethernet frames with true lengths and checksums, cut to a snap length.

The output buffer starts as zeros, and a payload is zeros after its content, so neither is written or summed.
"""

from typing import Any

import numpy as np

from floodline.compiled import inlined, kernel, subroutine
from floodline.scenarios.packets import (
    FRAGMENT_EXTENSION,
    FRAGMENT_OFFSET,
    IN_GRE,
    IN_MPLS,
    MORE_FRAGMENTS,
    QINQ,
    UDP_HEADER,
    VLAN,
    VXLAN,
)
from floodline.traffic.addresses import IPV4_MARK
from floodline.traffic.record import ACK, FIN, GRE, ICMP, ICMPV6, SYN, TCP, UDP, Bytes, Row, Rows
from floodline.traffic.services import ECHO_REQUEST, ECHO_REQUEST_V6, IPV4_HEADER, IPV6_HEADER, TCP_HEADER

SNAP_LENGTH = 128  # a frame is cut here, or after its content if that is longer
MAX_RECORD = 512

# What each end of a TCP connection has sent, so that sequence numbers follow on.
SEQUENCE_STATE = np.dtype([("key", "u8"), ("next", "u4", 2)])

_RECORD_HEADER, _SHORTEST_FRAME, _ETHERNET_HEADER = 16, 60, 14
_IPV4_TYPE, _IPV6_TYPE, _VLAN_TYPE, _QINQ_TYPE, _MPLS_TYPE = 0x0800, 0x86DD, 0x8100, 0x88A8, 0x8847
_FRAGMENT_PROTOCOL, _VXLAN_PORT = 44, 4789
_TUNNEL_SOURCE, _TUNNEL_DESTINATION = 0xC6336401, 0xC6336402  # 198.51.100.1 and .2
_MIX = np.uint64(0x9E3779B97F4A7C15)


def _options(*layouts: str) -> Bytes:
    """TCP options by their length in words. Lengths without a layout are all no-operations."""
    table = np.ones((11, 40), np.uint8)
    for layout in map(bytes.fromhex, layouts):
        table[len(layout) // 4, : len(layout)] = list(layout)
    return table


_SYN_OPTIONS = _options(
    "020405b4",
    "020405b4 01010402",
    "020405b4 01030308 01010402",
    "020405b4 0402080a 00000001 00000000 01030307",
    "020405b4 01030306 0101080a 00000001 00000000 04020000",
)
_LATER_OPTIONS = _options("0101080a 00000001 00000001")


@kernel
def encode(rows: Rows, data: Bytes, epoch: int, connections: Rows, out: Bytes) -> int:
    """Write the rows' records into `out`, and return their length. `epoch` is in microseconds."""
    record = 0
    for index in range(len(rows)):
        row: Row = rows[index]
        ipv4 = row.source_high == 0 and _number(row.source_low) >> 32 == IPV4_MARK
        carried = _transport_header(row) + _number(row.payload_length)
        ip_length = carried + (IPV4_HEADER if ipv4 else IPV6_HEADER)
        if row.fragment_field and not ipv4:
            ip_length += FRAGMENT_EXTENSION
        frame = record + _RECORD_HEADER
        packet = _link(out, frame, row.tunnel, _IPV4_TYPE if ipv4 else _IPV6_TYPE, ip_length)
        if row.tunnel != IN_GRE and row.tunnel != IN_MPLS:
            _address_group(out, packet - _ETHERNET_HEADER if row.tunnel == VXLAN else frame, row, ipv4)
        transport = _network(out, packet, row, ipv4, carried)
        end = _transport(out, transport, row, ipv4, data, connections)
        wire = max(packet - frame + ip_length, _SHORTEST_FRAME)
        captured = min(wire, max(end - frame, SNAP_LENGTH))
        time = epoch + int(np.rint(row.time * 1e6))
        for value in (time // 1_000_000, time % 1_000_000, captured, wire):
            for shift in range(0, 32, 8):
                out[record] = value >> shift
                record += 1
        record += captured
    return record


@inlined
def _number(value: Any) -> int:
    """As a signed 64-bit number, so that each helper compiles for one type."""
    return np.int64(value)  # type: ignore[return-value]


@inlined
def _put16(out: Bytes, at: int, value: int) -> None:
    out[at], out[at + 1] = value >> 8, value


@inlined
def _put32(out: Bytes, at: int, value: int) -> None:
    _put16(out, at, value >> 16)
    _put16(out, at + 2, value)


@inlined
def _put_address(out: Bytes, at: int, high: np.uint64, low: np.uint64) -> None:
    for byte in range(8):
        out[at + byte], out[at + 8 + byte] = high >> (56 - 8 * byte), low >> (56 - 8 * byte)


@inlined
def _checksum(out: Bytes, start: int, end: int, total: int) -> int:
    for at in range(start, end, 2):
        total += _number(out[at]) << 8 | _number(out[at + 1])
    return 0xFFFF - total % 0xFFFF


@inlined
def _words(half: np.uint64) -> int:
    return _number(half % np.uint64(0xFFFF))  # the one's complement sum of its 16-bit words


@inlined
def _transport_header(row: Row) -> int:
    if row.fragment_field & FRAGMENT_OFFSET:
        return 0
    if row.protocol == TCP:
        return TCP_HEADER + _number(row.options_length)
    return UDP_HEADER if row.protocol in (UDP, ICMP, ICMPV6) else 0


@inlined
def _ethernet(out: Bytes, at: int, ether_type: int) -> int:
    out[at], out[at + 5], out[at + 6], out[at + 11] = 2, 2, 2, 1  # locally administered addresses
    _put16(out, at + 12, ether_type)
    return at + _ETHERNET_HEADER


@inlined
def _address_group(out: Bytes, at: int, row: Row, ipv4: bool) -> None:
    """A frame to a multicast or broadcast address goes to that group's MAC (RFC 1112 and RFC 2464)."""
    low = _number(row.destination_low) & 0xFFFFFFFF
    if ipv4 and low == 0xFFFFFFFF:
        first, rest = 0xFFFF, low
    elif ipv4 and low >> 28 == 0xE:
        first, rest = 0x0100, 0x5E000000 | low & 0x7FFFFF
    elif row.destination_high >> np.uint64(56) == 0xFF:
        first, rest = 0x3333, low
    else:
        return
    _put16(out, at, first)
    _put32(out, at + 2, rest)


@subroutine
def _link(out: Bytes, at: int, tunnel: int, ether_type: int, ip_length: int) -> int:
    """Everything before the packet's own IP header."""
    if tunnel in (VLAN, QINQ):
        at = _ethernet(out, at, _QINQ_TYPE if tunnel == QINQ else _VLAN_TYPE)
        if tunnel == QINQ:
            out[at + 1], out[at + 2] = 200, _VLAN_TYPE >> 8
            at += 4
        _put32(out, at, 100 << 16 | ether_type)
        return at + 4
    at = _ethernet(out, at, _MPLS_TYPE if tunnel == IN_MPLS else _IPV4_TYPE if tunnel else ether_type)
    if tunnel == IN_MPLS:
        _put32(out, at, 1000 << 12 | 1 << 8 | 64)  # label, bottom of the stack, TTL
        return at + 4
    if tunnel in (IN_GRE, VXLAN):
        carried = ip_length + (4 if tunnel == IN_GRE else 2 * UDP_HEADER + _ETHERNET_HEADER)
        out[at + 8], out[at + 9] = 64, GRE if tunnel == IN_GRE else UDP
        at = _finish_ipv4(out, at, _TUNNEL_SOURCE << 32 | _TUNNEL_DESTINATION, carried)
        if tunnel == IN_GRE:
            _put16(out, at + 2, ether_type)
            return at + 4
        _put32(out, at, 49152 << 16 | _VXLAN_PORT)
        _put16(out, at + 4, carried)
        out[at + 8], out[at + 14] = 0x08, 1  # network 1
        return _ethernet(out, at + 16, ether_type)
    return at


@inlined
def _finish_ipv4(out: Bytes, at: int, addresses: int, carried: int) -> int:
    _put32(out, at, 0x4500 << 16 | IPV4_HEADER + carried)
    _put32(out, at + 12, addresses >> 32)
    _put32(out, at + 16, addresses)
    _put16(out, at + 10, _checksum(out, at, at + IPV4_HEADER, _number(0)) % 0xFFFF)
    return at + IPV4_HEADER


@inlined
def _pair(source: np.uint64, destination: np.uint64) -> int:
    return _number(source) << 32 | _number(destination) & 0xFFFFFFFF


@subroutine
def _network(out: Bytes, at: int, row: Row, ipv4: bool, carried: int) -> int:
    fragment, identification = _number(row.fragment_field), _number(row.identification)
    if ipv4:
        _put32(out, at + 4, identification << 16 | fragment)
        out[at + 8], out[at + 9] = row.ttl, row.protocol
        return _finish_ipv4(out, at, _pair(row.source_low, row.destination_low), carried)
    out[at], out[at + 6], out[at + 7] = 0x60, _FRAGMENT_PROTOCOL if fragment else row.protocol, row.ttl
    _put16(out, at + 4, carried + (FRAGMENT_EXTENSION if fragment else 0))
    _put_address(out, at + 8, row.source_high, row.source_low)
    _put_address(out, at + 24, row.destination_high, row.destination_low)
    at += IPV6_HEADER
    if not fragment:
        return at
    out[at] = row.protocol
    _put16(out, at + 2, (fragment & FRAGMENT_OFFSET) << 3 | (1 if fragment & MORE_FRAGMENTS else 0))
    _put32(out, at + 4, identification)
    return at + FRAGMENT_EXTENSION


@subroutine
def _transport(out: Bytes, at: int, row: Row, ipv4: bool, data: Bytes, connections: Rows) -> int:
    """The transport header and the content. Returns where they end."""
    header, content = _transport_header(row), min(row.content_length, row.payload_length)
    for byte in range(content):
        out[at + header + byte] = data[row.content_start + byte]
    end, length = at + header + content, header + _number(row.payload_length)
    if header == 0:
        return int(end)
    source_port, destination_port = _number(row.source_port), _number(row.destination_port)
    if row.protocol == TCP:
        _put32(out, at, source_port << 16 | destination_port)
        _tcp(out, at, row, connections)
        field = at + 16
    elif row.protocol == UDP:
        length = max(length, _number(row.datagram_length))
        _put32(out, at, source_port << 16 | destination_port)
        _put16(out, at + 4, length)
        field = at + 6
    else:
        out[at], out[at + 1] = row.icmp_type, row.icmp_code
        if row.quoted_protocol:
            end = _quote(out, at + header, row, ipv4)
        else:
            _put16(out, at + 4, source_port)
        field = at + 2
    pseudo_header = _words(row.source_high) + _words(row.source_low) + length + row.protocol
    pseudo_header += _words(row.destination_high) + _words(row.destination_low)
    _put16(out, field, _checksum(out, at, end, 0 if row.protocol == ICMP else pseudo_header))
    return int(end)


@inlined
def _end_key(high: np.uint64, low: np.uint64, port: np.uint16) -> np.uint64:
    key = ((high * _MIX + low) * _MIX + np.uint64(port)) * _MIX
    return key ^ key >> np.uint64(29)


@subroutine
def _tcp(out: Bytes, at: int, row: Row, connections: Rows) -> None:
    sender = _end_key(row.source_high, row.source_low, row.source_port)
    receiver = _end_key(row.destination_high, row.destination_low, row.destination_port)
    key, side = (sender + receiver) * _MIX, 1 if sender < receiver else 0
    connection: Row = connections[_number(key >> np.uint64(33)) & len(connections) - 1]
    sent = connection["next"]
    if connection.key != key or row.tcp_flags & SYN:
        sent[side] = (key ^ sender) >> np.uint64(16)
    if connection.key != key:
        connection.key, sent[1 - side] = key, (key ^ receiver) >> np.uint64(16)
    _put32(out, at + 4, _number(sent[side]))
    _put32(out, at + 8, _number(sent[1 - side]) if row.tcp_flags & ACK else 0)
    sent[side] += row.payload_length + (1 if row.tcp_flags & (SYN | FIN) else 0)
    words = row.options_length // 4
    out[at + 12], out[at + 13] = (5 + words) << 4, row.tcp_flags
    _put16(out, at + 14, _number(row.window))
    for byte in range(row.options_length):
        option = _SYN_OPTIONS[words, byte] if row.tcp_flags & SYN else _LATER_OPTIONS[words, byte]
        out[at + TCP_HEADER + byte] = option


@subroutine
def _quote(out: Bytes, at: int, row: Row, ipv4: bool) -> int:
    """The start of the packet that an ICMP error complains of, which went the other way."""
    room = _number(row.payload_length) - (IPV4_HEADER if ipv4 else IPV6_HEADER)
    carried = max(room, TCP_HEADER if row.quoted_protocol == TCP else UDP_HEADER)
    if ipv4:
        out[at + 8], out[at + 9] = 52, row.quoted_protocol
        at = _finish_ipv4(out, at, _pair(row.destination_low, row.source_low), carried)
    else:
        out[at], out[at + 6], out[at + 7] = 0x60, row.quoted_protocol, 52
        _put16(out, at + 4, carried)
        _put_address(out, at + 8, row.destination_high, row.destination_low)
        _put_address(out, at + 24, row.source_high, row.source_low)
        at += IPV6_HEADER
    if row.quoted_protocol in (ICMP, ICMPV6):
        out[at] = ECHO_REQUEST if ipv4 else ECHO_REQUEST_V6
        _put16(out, at + 4, _number(row.source_port))
        return at + UDP_HEADER
    _put32(out, at, _number(row.destination_port) << 16 | _number(row.source_port))
    if row.quoted_protocol == TCP and room >= TCP_HEADER:
        out[at + 12], out[at + 13] = 5 << 4, SYN
        return at + TCP_HEADER
    _put16(out, at + 4, carried)
    return at + UDP_HEADER
