"""The record's `link` field: who put a frame on the link, and whether it was meant for one station."""

import numpy as np

from floodline.compiled import inlined, subroutine
from floodline.traffic.links import (
    LINK_COOKED,
    LINK_COOKED_V2,
    LINK_ETHERNET,
    LINK_NFLOG,
    LINK_PFLOG,
    nflog_attribute,
)
from floodline.traffic.record import TO_ONE_STATION, Bytes
from floodline.traffic.services import ETHERNET_HEADER
from floodline.traffic.wire import big16, big32, big64, byte

# Linux's device types (linux/if_arp.h) and packet types (linux/if_packet.h), in cooked headers and live.
ETHERNET_DEVICE, LOOPBACK_DEVICE = 1, 772
FOR_HOST, FOR_OTHERS, FROM_HOST = 0, 3, 4

_MAC, _GROUP_BIT = (1 << 48) - 1, 1 << 40
_ODD = np.uint64(0x9E3779B97F4A7C15)
_NFLOG_LINK_HEADER = 16
_PFLOG_INTERFACE, _PFLOG_DIRECTION = 4, 60


@inlined
def link_field(data: Bytes, at: int, end: int, link: int) -> int:
    return _of_ethernet(data, at, end) if link == LINK_ETHERNET else _of_other_link(data, at, end, link)


@inlined
def of_device(sender: int, interface: int, packet_type: int) -> int:
    """The sender's bits, where Linux states the interface and the direction too."""
    return _sender_bits(_mixed(sender) ^ (interface << 1 | (packet_type == FROM_HOST)))


@inlined
def _of_ethernet(data: Bytes, at: int, end: int) -> int:
    """Loopback and some anonymisers leave addresses at zero, which says nothing."""
    receiver, sender = big64(data, at, end) >> 16 & _MAC, big64(data, at + 4, end) & _MAC
    is_to_one = (receiver != 0) & (receiver & _GROUP_BIT == 0)
    return _sender_bits(sender) * (sender != 0) | TO_ONE_STATION * is_to_one


@subroutine
def _of_other_link(data: Bytes, at: int, end: int, link: int) -> int:
    if link == LINK_COOKED:
        packet_type, device = big16(data, at, end), big16(data, at + 2, end)
        return _of_cooked(big64(data, at + 6, end), big16(data, at + 4, end), device, 0, packet_type)
    if link == LINK_COOKED_V2:
        interface, device = big32(data, at + 4, end), big16(data, at + 8, end)
        packet_type, size = byte(data, at + 10, end), byte(data, at + 11, end)
        return _of_cooked(big64(data, at + 12, end), size, device, interface, packet_type)
    if link == LINK_NFLOG:
        header, size = nflog_attribute(data, at, end, _NFLOG_LINK_HEADER)
        return _of_ethernet(data, header, end) if header >= 0 and size == ETHERNET_HEADER else 0
    if link == LINK_PFLOG and byte(data, at, end) > _PFLOG_DIRECTION:
        # It keeps no addresses, so an interface's name and a direction stand for the sender.
        name, direction = at + _PFLOG_INTERFACE, byte(data, at + _PFLOG_DIRECTION, end)
        if direction:
            interface = _mixed(big64(data, name, end)) ^ big64(data, name + 8, end)
            return _sender_bits(_mixed(interface) ^ direction)
    return 0


@inlined
def _of_cooked(address: int, size: int, device: int, interface: int, packet_type: int) -> int:
    """`address` is the header's eight bytes, of which the first `size` count."""
    if device == LOOPBACK_DEVICE:
        return 0
    sender = address >> 8 * (8 - min(size, 8)) if size else 0
    # A device without link addresses, such as a tunnel, calls multicast "for this host" too.
    is_to_one = device == ETHERNET_DEVICE and packet_type in (FOR_HOST, FOR_OTHERS)
    return of_device(sender, interface, packet_type) | (TO_ONE_STATION if is_to_one else 0)


@inlined
def _sender_bits(identity: int) -> int:
    return max(_mixed(identity) >> 49 & 0x7FFF, 1) << 1


@inlined
def _mixed(number: int) -> int:
    return int(np.int64(np.uint64(number) * _ODD))
