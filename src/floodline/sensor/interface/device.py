"""What Linux says of a network device. See netdevice(7) and rtnetlink(7)."""

import os
import socket
import struct
from collections.abc import Iterator
from ipaddress import ip_network
from typing import NamedTuple

from floodline.traffic.addresses import Network

_GET_FLAGS, _GET_INDEX, _RUNNING = 0x8913, 0x8933, 0x40
_LONGEST_NAME = 15

_GET_ADDRESSES, _DUMP_REQUEST, _NEW_ADDRESS = 22, 0x301, 20
_PEER_OR_OWN, _OWN = 1, 2
_MESSAGE, _ADDRESS, _ATTRIBUTE = struct.Struct("IH10x"), struct.Struct("4xI"), struct.Struct("HH")


class Device(NamedTuple):
    number: int
    is_running: bool  # up, and with a carrier


def find_device(name: str, any_socket: socket.socket) -> Device | None:
    from fcntl import ioctl  # not on every system

    if len(os.fsencode(name)) > _LONGEST_NAME or ":" in name:  # Linux would cut it short, to another's name
        return None
    request = struct.pack("40s", os.fsencode(name))
    try:
        (number,) = struct.unpack_from("16xi", ioctl(any_socket, _GET_INDEX, request))
        (flags,) = struct.unpack_from("16xH", ioctl(any_socket, _GET_FLAGS, request))
    except OSError:
        return None
    return Device(number, bool(flags & _RUNNING))


def addresses_of(device: Device) -> list[Network]:
    """Without the link-local ones, which even a mirror port gives itself."""
    found = []
    for message in _address_messages():
        if _ADDRESS.unpack_from(message) == (device.number,):
            attributes = dict(_parts(message[_ADDRESS.size :], _ATTRIBUTE))
            found.append(ip_network(attributes.get(_OWN) or attributes[_PEER_OR_OWN]))
    return [each for each in found if not each.is_link_local]


def _address_messages() -> Iterator[bytes]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as linux:
        linux.send(struct.pack("IHH16x", _MESSAGE.size + _ADDRESS.size, _GET_ADDRESSES, _DUMP_REQUEST))
        while True:
            for kind, message in _parts(linux.recv(1 << 16), _MESSAGE):
                if kind != _NEW_ADDRESS:
                    return
                if message[0] in (socket.AF_INET, socket.AF_INET6):
                    yield message


def _parts(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        length, kind = header.unpack_from(data, at)
        yield kind, data[at + header.size : at + length]
        at += length + -length % 4
