"""Sorting each packet into a kind, by its header and by what its flow has done so far."""

import numpy as np

from floodline.compiled import inlined
from floodline.measure.flow_memory import (
    ACCEPTED,
    CLOSED,
    COMPLETED,
    OPENED,
    REFUSED,
    SENT_DATA,
    SPOKE,
    WAITING,
    other_side_of,
    restart_flow,
    side_of,
    ticks_since,
)
from floodline.measure.hashing import Hash
from floodline.measure.kinds import Kind
from floodline.traffic.record import ACK, FIN, ICMP, ICMPV6, KNOWN_FLAGS, RST, SYN, TCP, UDP, Row
from floodline.traffic.services import AMPLIFIERS, DNS_PORT, WEB_PORTS

_YOUNG_FLOW_PACKETS = 8
_STALL_TICKS = 15
_LARGEST_REQUEST = 1200  # full segments are an upload
_ECHO_REQUEST, _ECHO_REQUEST_V6 = 8, 128

IS_AMPLIFIER_PORT = np.isin(np.arange(1 << 16), list(AMPLIFIERS))
IS_WEB_PORT = np.isin(np.arange(1 << 16), WEB_PORTS)


@inlined
def sort_packet(row: Row, entry: Row, flow: Hash, tick: int) -> Kind:
    """The kind of a packet that is no later fragment. Records the packet in its flow's entry."""
    side = side_of(flow)
    if row.protocol == TCP and row.known & KNOWN_FLAGS:
        kind = _sort_segment(row, entry, flow, tick)
    else:
        kind = _sort_datagram(row, entry.deeds[other_side_of(flow)], entry.packets[side])
        entry.deeds[side] |= REFUSED if row.quoted_protocol else SPOKE
    entry.packets[side] = min(entry.packets[side] + 1, 255)
    entry.seen = tick
    return kind


@inlined
def _sort_datagram(row: Row, target_deeds: int, earlier_packets: int) -> Kind:
    asked = target_deeds & SPOKE
    if row.protocol == UDP:
        if row.destination_port == DNS_PORT and row.source_port != DNS_PORT:
            return Kind.DNS_QUERY
        if IS_AMPLIFIER_PORT[row.source_port]:
            return Kind.ANSWER if asked else Kind.SERVICE
    elif row.protocol == ICMP or row.protocol == ICMPV6:
        ping = row.icmp_type == (_ECHO_REQUEST if row.protocol == ICMP else _ECHO_REQUEST_V6)
        return Kind.SESSION if asked and not ping else Kind.ICMP
    if asked:
        return Kind.SESSION
    if earlier_packets >= _YOUNG_FLOW_PACKETS:
        return Kind.STREAM
    return Kind.UDP if row.protocol == UDP else Kind.OTHER


@inlined
def _sort_segment(row: Row, entry: Row, flow: Hash, tick: int) -> Kind:
    side, other = side_of(flow), other_side_of(flow)
    flags, own, target = row.tcp_flags, entry.deeds[side], entry.deeds[other]
    if flags & SYN:
        if flags & ACK:
            entry.deeds[side] |= SPOKE | ACCEPTED
            return Kind.TCP_SESSION if target & OPENED else Kind.SYN_ACK
        if own & COMPLETED:
            restart_flow(entry, tick)  # the ports are in use again
        entry.deeds[side] |= SPOKE | OPENED
        return Kind.SYN
    if flags & (RST | FIN) or not flags & ACK:
        entry.deeds[side] |= REFUSED if flags & RST and not own & COMPLETED else CLOSED
        return Kind.TCP_SESSION if target & SPOKE or own & COMPLETED else Kind.RST_FIN

    # Data waits for data in return. A bare ACK shows that some came, even if only one way is captured.
    if row.payload_length:
        entry.deeds[side] |= SPOKE | COMPLETED | SENT_DATA | WAITING
        entry.deeds[other] &= ~WAITING
    else:
        entry.deeds[side] = (own | SPOKE | COMPLETED) & ~WAITING

    if own & OPENED or (not (target & OPENED or own & ACCEPTED) and row.destination_port < row.source_port):
        small = 0 < row.payload_length < _LARGEST_REQUEST
        trickles = small and own & WAITING and ticks_since(entry.seen, tick) >= _STALL_TICKS
        if trickles or (row.window == 0 and own & OPENED):
            return Kind.STALL
        if small and IS_WEB_PORT[row.destination_port] and (own & OPENED or target & SPOKE):
            return Kind.REQUEST
    if target & SPOKE or own & (OPENED | ACCEPTED):
        return Kind.TCP_SESSION
    return Kind.ACK_STREAM if entry.packets[side] >= _YOUNG_FLOW_PACKETS else Kind.ACK
