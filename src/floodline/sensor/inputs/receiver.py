"""UDP sockets, read many datagrams to a system call."""

import ctypes
import mmap
import socket
import struct
import sys
from contextlib import suppress

import numpy as np

from floodline.errors import InputError
from floodline.sensor.clock import Arrivals
from floodline.traffic.exports.senders import NAME_SIZE, admit_senders
from floodline.traffic.exports.state import DATAGRAM
from floodline.traffic.record import SECOND, Rows

SLOTS = 512

_STRIDE = 65536 + 1600  # any datagram fits. At a power of two, all would share a few cache lines
_RECEIVE_BUFFER = 32 << 20
_SO_RCVBUFFORCE, _SO_TIMESTAMPNS, _SO_MEMINFO = 33, 35, 55  # from Linux's socket.h
_MEMINFO = struct.Struct("32xI")  # the ninth number is the datagrams dropped

_IOVEC = np.dtype([("base", np.uintp), ("length", np.uintp)])
_MSGHDR = np.dtype(
    [
        ("name", np.uintp),
        ("name_length", "u4"),
        ("vectors", np.uintp),
        ("vector_count", np.uintp),
        ("control", np.uintp),
        ("control_length", np.uintp),
        ("flags", "i4"),
    ],
    align=True,
)
_MMSGHDR = np.dtype([("header", _MSGHDR), ("length", "u4")], align=True)
_STAMP = np.dtype(  # a cmsghdr and its timespec
    [("length", np.uintp), ("level", "i4"), ("type", "i4"), ("seconds", "l"), ("nanoseconds", "l")],
    align=True,
)


def listen_on(host: str, port: int, *, ipv6_only: bool) -> socket.socket:
    if sys.platform != "linux":
        raise InputError("the collector needs Linux")
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
        listener = socket.socket(family, kind)
    except OSError as error:
        raise InputError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    try:
        if family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, ipv6_only)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
        with suppress(OSError):  # past net.core.rmem_max, with CAP_NET_ADMIN
            listener.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _RECEIVE_BUFFER)
        listener.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise InputError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    return listener


def kernel_drops(listener: socket.socket) -> int:
    try:
        return int(_MEMINFO.unpack(listener.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO.size))[0])
    except (OSError, struct.error):  # a kernel that does not tell
        return 0


class Receiver:
    """Reads one socket. `data` and the datagrams that point into it are valid until the next call."""

    def __init__(self, listener: socket.socket, arrivals: Arrivals) -> None:
        self.listener, self.arrivals = listener, arrivals
        self._port = listener.getsockname()[1]
        self.latest = 0  # when the last datagram came
        # Only the pages that datagrams reach take memory.
        memory = mmap.mmap(-1, SLOTS * _STRIDE, flags=mmap.MAP_PRIVATE)
        with suppress(OSError):
            memory.madvise(mmap.MADV_NOHUGEPAGE)
        self.data = np.frombuffer(memory, np.uint8)
        self.data.flags.writeable = False
        self._names = np.zeros(SLOTS * NAME_SIZE, np.uint8)
        self._vectors = np.zeros(SLOTS, _IOVEC)
        self._vectors["base"] = self.data.ctypes.data + np.arange(SLOTS) * _STRIDE
        self._vectors["length"] = _STRIDE
        self._messages = np.zeros(SLOTS, _MMSGHDR)
        headers = self._messages["header"]
        headers["name"] = self._names.ctypes.data + np.arange(SLOTS) * NAME_SIZE
        headers["vectors"] = self._vectors.ctypes.data + np.arange(SLOTS) * _IOVEC.itemsize
        headers["vector_count"] = 1
        self._stamps = np.zeros(SLOTS, _STAMP)
        headers["control"] = self._stamps.ctypes.data + np.arange(SLOTS) * _STAMP.itemsize
        self._control_lengths = headers["control_length"]
        self._name_lengths, self._lengths = headers["name_length"], self._messages["length"]
        self._first_message = ctypes.c_void_p(self._messages.ctypes.data)
        self._datagrams = np.zeros(SLOTS, DATAGRAM)
        self._recvmmsg = ctypes.CDLL(None).recvmmsg

    def receive(self, allowed: Rows) -> tuple[Rows, Rows]:
        """The datagrams from allowed senders, and a row for each other: the first names one of them."""
        listener = self.listener
        self._name_lengths.fill(NAME_SIZE)
        self._control_lengths.fill(_STAMP.itemsize)
        count = self._recvmmsg(listener.fileno(), self._first_message, SLOTS, int(socket.MSG_DONTWAIT), None)
        if count <= 0:
            return self._datagrams[:0], self._datagrams[:0]
        stamps = self._stamps[:count]
        times = self.arrivals.times_of(stamps["seconds"].astype(np.int64) * SECOND + stamps["nanoseconds"])
        self.latest = int(times[-1])
        is_ipv6, lengths = listener.family == socket.AF_INET6, self._lengths[:count].copy()
        admitted = admit_senders(
            self._names, lengths, is_ipv6, self._port, _STRIDE, allowed, times, self._datagrams
        )
        return self._datagrams[:admitted], self._datagrams[admitted:count]
