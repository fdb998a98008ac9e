"""The headers of pcap and pcapng files, which say how to read the packets after them."""

import struct

import numpy as np

from floodline.traffic.blocks import EMPTY_BLOCK, INTERFACE, LATEST_TIME, MAX_BLOCK, SECTION, SECTION_BLOCK
from floodline.traffic.record import SECOND, Bytes

MAX_INTERFACES = 65_536
MAGIC_BYTES = 12  # enough to recognise a capture

_PCAP_HEADER = 24
# By magic number: ticks per second and the size of a record's header. The last is Kuznetzov's variant.
_PCAP_KINDS = {0xA1B2C3D4: (10**6, 16), 0xA1B23C4D: (10**9, 16), 0xA1B2CD34: (10**6, 24)}
_PCAP_MAGICS = {struct.pack(order + "I", magic): order for magic in _PCAP_KINDS for order in "<>"}
_PCAPNG_MAGIC = struct.pack("<I", SECTION_BLOCK)
_PCAPNG_ORDERS = {struct.pack(order + "I", 0x1A2B3C4D): order for order in "<>"}
_END_OF_OPTIONS, _TIME_RESOLUTION, _TIME_OFFSET = 0, 9, 14


class HeaderError(Exception):
    """A header that makes no sense. The message says why, but not where."""


def starts_a_capture(head: bytes) -> bool:
    """Whether the first MAGIC_BYTES of a file, or all that it has, are those of a capture."""
    if head[:4] == _PCAPNG_MAGIC:
        return len(head) < EMPTY_BLOCK or head[8:12] in _PCAPNG_ORDERS
    return head[:4] in _PCAP_MAGICS


class CaptureLayout:
    """What the headers so far say, in the form that the kernel takes."""

    def __init__(self) -> None:
        self.section = np.zeros(1, SECTION)
        self._table = np.zeros(1, INTERFACE)
        self.interfaces = self._table[:0]
        self.links: set[int] = set()
        self._order = "<"

    def read_header(self, data: Bytes) -> int:
        """Take in the header that `data` starts with. Returns its size, or 0 if it is not all there."""
        magic = data[:4].tobytes()
        try:
            if magic in _PCAP_MAGICS:
                return self._read_pcap(data, _PCAP_MAGICS[magic])
            return self._read_section(data) if magic == _PCAPNG_MAGIC else self._read_interface(data)
        except struct.error:
            raise HeaderError("a header's fields do not fit in it") from None

    def _read_pcap(self, data: Bytes, order: str) -> int:
        if len(data) < _PCAP_HEADER:
            return 0
        magic, major, minor, snap_length, link = struct.unpack_from(order + "IHH8xII", data.data)
        if major != 2:
            raise HeaderError(f"pcap version {major}.{minor} is unknown")
        ticks_per_second, record_header = _PCAP_KINDS[magic]
        self._start_section(order, record_header)
        self.section["pcap_signature"] = struct.unpack_from(">q", data.data)
        link &= 0xFFFF  # the upper bits describe the FCS
        self._add_interface(link, snap_length, ticks_per_second, 0)
        return _PCAP_HEADER

    def _read_section(self, data: Bytes) -> int:
        if len(data) < 16:
            return 0
        order = _PCAPNG_ORDERS.get(data[8:12].tobytes())
        if order is None:
            raise HeaderError("a section header has no byte-order mark")
        size, major, minor = struct.unpack_from(order + "4xI4xHH", data.data)
        if major != 1:
            raise HeaderError(f"pcapng version {major}.{minor} is unknown")
        if not 28 <= size <= MAX_BLOCK or size % 4:
            raise HeaderError(f"a section header cannot be {size:,} bytes long")
        if len(data) < size:
            return 0
        if struct.unpack_from(order + "I", data.data, size - 4) != (size,):
            raise HeaderError("the lengths before and after a section header differ")
        self._start_section(order, 0)
        return int(size)

    def _read_interface(self, data: Bytes) -> int:
        size: int = struct.unpack_from(self._order + "4xI", data.data)[0]  # the kernel has checked it
        body = data[8 : size - 4].tobytes()
        link, snap_length = struct.unpack_from(self._order + "H2xI", body)
        options = self._options(body[8:])
        (resolution,) = struct.unpack("B", options.get(_TIME_RESOLUTION, b"\x06"))
        (offset_seconds,) = struct.unpack(self._order + "q", options.get(_TIME_OFFSET, bytes(8)))
        ticks_per_second = (2 if resolution & 0x80 else 10) ** (resolution & 0x7F)
        if ticks_per_second >= 1 << 64:
            raise HeaderError("an interface's clock ticks too fast to count a second in 64 bits")
        self._add_interface(link, snap_length, ticks_per_second, offset_seconds)
        return size

    def _options(self, data: bytes) -> dict[int, bytes]:
        options, at = {}, 0
        while at < len(data):
            code, length = struct.unpack_from(self._order + "HH", data, at)
            if code == _END_OF_OPTIONS:
                break
            options[code] = data[at + 4 : at + 4 + length]
            at += 4 + length + -length % 4
        return options

    def _start_section(self, order: str, pcap_record_header: int) -> None:
        self._order = order
        self.section["big_endian"] = order == ">"
        self.section["pcap_record_header"] = pcap_record_header
        self.interfaces = self._table[:0]

    def _add_interface(self, link: int, snap_length: int, ticks_per_second: int, offset_seconds: int) -> None:
        number = len(self.interfaces)
        if number == MAX_INTERFACES:
            raise HeaderError(f"a section has more than {MAX_INTERFACES:,} interfaces")
        if number == len(self._table):
            self._table = np.resize(self._table, 2 * number)
        tick, remainder = divmod(SECOND, ticks_per_second)
        plain_ticks = 0 if remainder or offset_seconds else LATEST_TIME // tick
        self._table[number] = (link, snap_length, ticks_per_second, offset_seconds, tick, plain_ticks)
        self.interfaces = self._table[: number + 1]
        self.links.add(link)
