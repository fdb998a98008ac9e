"""Kernels that turn a flow's samples into packets. What is fixed for a flow or a peer comes from a hash."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline.compiled import inlined, kernel
from floodline.scenarios.flows import PUBLIC_OCTETS, PUBLIC_PREFIXES, SYSTEMS
from floodline.scenarios.packets import (
    FRAGMENT_EXTENSION,
    FRAGMENT_OFFSET,
    MORE_FRAGMENTS,
    MTU,
    UDP_HEADER,
    Numbers,
    Times,
)
from floodline.scenarios.provider.network import INTERFACES, UPLINKS
from floodline.scenarios.provider.services import Service, Sizes
from floodline.traffic.addresses import IPV4_MARK
from floodline.traffic.record import (
    ACK,
    FIN,
    FIRST_FRAGMENT,
    ICMP,
    ICMPV6,
    KNOWN_FLAGS,
    KNOWN_PAYLOAD_LENGTH,
    KNOWN_PORTS,
    KNOWN_TTL,
    LATER_FRAGMENT,
    PSH,
    RST,
    SAMPLED,
    SYN,
    TCP,
    TO_ONE_STATION,
    UDP,
    Row,
    Rows,
)
from floodline.traffic.services import (
    ECHO_REPLY,
    ECHO_REPLY_V6,
    ECHO_REQUEST,
    ECHO_REQUEST_V6,
    IPV4_HEADER,
    IPV6_HEADER,
    TCP_HEADER,
)

SAMPLED_FLOW = np.dtype(
    [
        ("key", "u8"),
        ("start", "f8"),
        ("seconds", "f8"),
        ("first", "f8"),  # seconds into it of its first sample
        ("samples_per_second", "f8"),  # after that
        ("packets", "f8"),  # sampled or not, both ways
        ("period", "f8"),
        ("duty", "f8"),
        ("load", "i4"),
        ("host", "i4"),
        ("peer", "i4"),
        ("router", "i4"),
    ]
)
_MOST_PORTS = 12
_SIZES = np.dtype([(name, "f8") for name in Sizes._fields])
_SERVICE = np.dtype(
    [
        ("server_share", "f8"),
        ("from_server", _SIZES),
        ("from_client", _SIZES),
        ("ports", "i8", _MOST_PORTS),
        *((name, "i8") for name in ("port_count", "protocol", "client_port", "client_flags", "server_flags")),
        *((name, "?") for name in ("is_served", "is_scattered", "has_own_peers", "is_failing")),
    ],
    align=True,
)
_NEW_PORT = -1
_NETWORKS = 64  # peers of one service that share a /24, at most
_TTL, _SYN_WINDOW, _SYN_OPTIONS, _WINDOW, _OPTIONS, _FIRST_PORT, _END_PORT = (
    SYSTEMS[name].astype(np.int64) for name in SYSTEMS.dtype.names or ()
)
_COMMON_SYSTEMS = 6
_OCTETS, _PREFIXES = PUBLIC_OCTETS.astype(np.int64), PUBLIC_PREFIXES.astype(np.int64)


def as_table(services: Sequence[Service]) -> Rows:
    return np.array(
        [
            (
                service.server_share,
                service.from_server,
                service.from_client,
                (service.ports * _MOST_PORTS)[:_MOST_PORTS],
                len(service.ports),
                service.protocol,
                _NEW_PORT if service.client_port is None else service.client_port,
                *(service.flags or (0, 0)),
                service.is_served,
                service.is_scattered,
                service.has_own_peers,
                service.flags is not None,
            )
            for service in services
        ],
        _SERVICE,
    )


@inlined
def _hash(key: Any, salt: Any) -> int:
    """A number of 62 bits."""
    mixed = (np.uint64(key) + np.uint64(salt) * np.uint64(0x9E3779B97F4A7C15)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0x94D049BB133111EB)
    return np.int64((mixed ^ mixed >> np.uint64(29)) >> np.uint64(2))  # type: ignore[return-value]


@inlined
def _chance(key: Any, salt: Any) -> float:
    return _hash(key, salt) / (1 << 62)


@kernel
def make_packets(
    flows: Rows,
    services: Rows,
    highs: NDArray[np.uint64],
    lows: NDArray[np.uint64],
    sampled: Numbers,
    progress: Times,
    times: Times,
    salt: np.uint64,
    both_ways: bool,
    packets: Rows,
    ingress: Numbers,
) -> int:
    """Write each sampled packet that goes in a visible direction to `packets`. Returns how many."""
    count = 0
    for index in range(len(sampled)):
        flow: Row = flows[sampled[index]]
        service: Row = services[flow.load]
        packet = _hash(flow.key, np.int64(progress[index] * (1 << 52)))
        is_from_server, flags = _role(flow, service, progress[index], packet)
        is_inbound = is_from_server != service.is_served
        if not (is_inbound or both_ways):
            continue
        host, high, low = _hash(salt, flow.host), highs[flow.host], lows[flow.host]
        pool = _hash(host if service.has_own_peers else np.int64(salt), flow.load * 8 + flow.router)
        peer = _hash(pool, flow.peer)
        # The servers of one service stand together, and its clients are anywhere.
        network = peer if service.is_served or flow.peer >= 4096 else _hash(pool, -1 - flow.peer // _NETWORKS)
        if high:
            peer_high = np.uint64(_PREFIXES[network % len(_PREFIXES)] << 48 | network >> 14)
            peer_low = np.uint64(peer)
        else:
            address = _OCTETS[network % len(_OCTETS)] << 24 | network >> 20 & 0xFFFF00 | 1 + peer % 254
            peer_high, peer_low = np.uint64(0), np.uint64(IPV4_MARK << 32 | address)

        row: Row = packets[count]
        server, client = (host, peer) if service.is_served else (peer, host)
        server_port, client_port = _ports(flow, service, server, client, packet)
        row.time, row.protocol = times[index], service.protocol
        row.source_high, row.destination_high = (peer_high, high) if is_inbound else (high, peer_high)
        row.source_low, row.destination_low = (peer_low, low) if is_inbound else (low, peer_low)
        system = 0 if is_from_server else client % _COMMON_SYSTEMS
        row.ttl = _TTL[system] - (5 + (network >> 8) % 14 if is_inbound else 2)
        sizes = service.from_server if is_from_server else service.from_client
        size = _size(sizes, flow.key, packet)
        room = MTU - (IPV6_HEADER if high else IPV4_HEADER)
        if service.protocol in (TCP, UDP):
            row.source_port = server_port if is_from_server else client_port
            row.destination_port = client_port if is_from_server else server_port
        if service.protocol == TCP:
            _segment(row, flags, min(size, room - TCP_HEADER - 12), system, client, packet)
        elif service.protocol == UDP:
            _datagram(row, size, room - (FRAGMENT_EXTENSION if high else 0), packet)
        else:
            row.payload_length = size
        if service.protocol == ICMP:
            row.source_port = row.destination_port = client_port
            row.icmp_type = ECHO_REPLY if is_from_server else ECHO_REQUEST
            if high:
                row.protocol, row.icmp_type = ICMPV6, ECHO_REPLY_V6 if is_from_server else ECHO_REQUEST_V6
        ingress[count] = 1 + flow.router * INTERFACES + (network % UPLINKS if is_inbound else UPLINKS)
        count += 1
    return count


@inlined
def _role(flow: Row, service: Row, progress: float, packet: int) -> tuple[bool, int]:
    """Whether the server sent a packet, and its TCP flags if it carries no data."""
    is_from_server = _chance(packet, 1) < service.server_share
    if service.is_failing:
        return is_from_server, service.server_flags if is_from_server else service.client_flags
    sent, left = progress * flow.packets, (1 - progress) * flow.packets
    if service.protocol == TCP and sent < 2:
        return sent >= 1, SYN | ACK if sent >= 1 else SYN
    if service.protocol == TCP and left < 2:
        is_reset = left < 1 and _chance(flow.key, 2) < 0.3
        return left >= 1, (RST if flow.key & 1 else RST | ACK) if is_reset else FIN | ACK
    return is_from_server, 0


@inlined
def _ports(flow: Row, service: Row, server: int, client: int, packet: int) -> tuple[int, int]:
    # A scanner picks its port for each flow. A server keeps its own.
    chooser = _hash(flow.key, 3) if service.is_failing and service.client_port == 0 else server
    server_port = service.ports[(chooser >> 8) % service.port_count] or 1024 + (chooser >> 16) % 64_512
    if service.is_scattered:
        server_port = 1 + packet % 65_535
    system = client % _COMMON_SYSTEMS
    socket = _hash(flow.key if service.client_port else np.uint64(client), 4)
    if service.client_port > 0:
        return server_port, service.client_port
    if (client >> 8) % 4 == 0:  # a NAT has changed it
        return server_port, 1024 + socket % 64_512
    return server_port, _FIRST_PORT[system] + socket % (_END_PORT[system] - _FIRST_PORT[system])


@inlined
def _size(sizes: Row, key: np.uint64, packet: int) -> int:
    choice = _chance(packet, 5)
    if choice < sizes.empty or sizes.high == 0:
        return 0
    if choice < sizes.empty + sizes.usual:
        # Most flows fill their packets to the same few limits.
        least = sizes.high * sizes.usual_from
        most = sizes.high if sizes.usual_from > 0.1 else 2 * least
        return int(most - (most - least) * max(_hash(key, 6) % 12 - 4, 0) / 7)
    return int(sizes.low * ((sizes.high + 1) / sizes.low) ** _chance(packet, 7))


@inlined
def _segment(row: Row, flags: int, size: int, system: int, client: int, packet: int) -> None:
    if flags & SYN:
        row.window, row.options_length = _SYN_WINDOW[system], _SYN_OPTIONS[client % _COMMON_SYSTEMS]
    elif not flags & RST:
        row.window = _WINDOW[system] * (1 + (client >> 12) % 4)
        row.options_length = _OPTIONS[client % _COMMON_SYSTEMS]
    if flags:
        row.tcp_flags = flags
    else:
        is_pushed = size > 0 and (size < 1200 or packet % 8 == 0)
        row.tcp_flags, row.payload_length = PSH | ACK if is_pushed else ACK, size


@inlined
def _datagram(row: Row, size: int, room: int, packet: int) -> None:
    """The whole of it, or either of its two fragments."""
    length, piece = size + UDP_HEADER, room // 8 * 8
    if length <= room:
        row.payload_length = size
        return
    row.identification = 1 + (packet >> 8) % 65_535
    if packet & 1:
        row.payload_length = piece - UDP_HEADER
        row.fragment_field = MORE_FRAGMENTS
        row.datagram_length = length
    else:
        row.payload_length, row.fragment_field = min(length - piece, piece), piece // 8
        row.source_port = row.destination_port = 0


@kernel
def decode_packets(packets: Rows, ingress: Numbers, sampling: Numbers, epoch: int, rows: Rows) -> None:
    """The rows that reading these packets from sFlow would give, but without their bytes."""
    for index in range(len(packets)):
        sample: Row = packets[index]
        row: Row = rows[index]
        row.time = epoch + np.int64(sample.time * 1e9)
        row.source_high, row.source_low = sample.source_high, sample.source_low
        row.destination_high, row.destination_low = sample.destination_high, sample.destination_low
        row.ingress, row.packets, row.link = ingress[index], sampling[ingress[index]], TO_ONE_STATION
        row.protocol, row.ttl, row.payload_length = sample.protocol, sample.ttl, sample.payload_length
        known = KNOWN_TTL | KNOWN_PAYLOAD_LENGTH | (SAMPLED if row.packets > 1 else 0)
        ipv6_headers = IPV6_HEADER + (FRAGMENT_EXTENSION if sample.fragment_field else 0)
        headers = ipv6_headers if sample.source_high else IPV4_HEADER
        if sample.fragment_field & FRAGMENT_OFFSET:
            row.fragment = LATER_FRAGMENT
        else:
            row.fragment = FIRST_FRAGMENT if sample.fragment_field else 0
            if sample.protocol in (TCP, UDP, ICMP, ICMPV6):
                row.source_port, row.destination_port = sample.source_port, sample.destination_port
                row.icmp_type, row.icmp_code = sample.icmp_type, sample.icmp_code
                row.tcp_flags = sample.tcp_flags
                row.window = sample.window
                row.quoted_protocol = sample.quoted_protocol
                known |= KNOWN_PORTS | (KNOWN_FLAGS if sample.protocol == TCP else 0)
                headers += TCP_HEADER + sample.options_length if sample.protocol == TCP else UDP_HEADER
        row.known, row.payload_start, row.ip_length = known, headers, headers + sample.payload_length
