"""The kernel that walks the records of a pcap file or the blocks of a pcapng file.

It decodes packets and steps over what it has no use for. At anything else it stops and says why:
file, section and interface headers are rare, and `headers` reads them in Python.
"""

import numpy as np
from numpy.typing import NDArray

from floodline.compiled import inlined, kernel, prefetch, subroutine
from floodline.traffic.frames import FRAME_ROWS, decode_frame
from floodline.traffic.record import SECOND, Bytes, Row, Rows
from floodline.traffic.wire import big16, big32, big64, little16, little32

MAX_PCAP_FRAME = 1 << 20  # twice the largest BIG TCP packet
MAX_BLOCK = 16 << 20
LATEST_SECOND = 7_258_118_400  # the start of the year 2200
LATEST_TIME = LATEST_SECOND * SECOND

SECTION_BLOCK, INTERFACE_BLOCK = 0x0A0D0D0A, 1
_OLD_PACKET_BLOCK, _SIMPLE_PACKET_BLOCK, _PACKET_BLOCK = 2, 3, 6
EMPTY_BLOCK = 12  # a type, and the length before and after the body

# What is found at a place in the file. The kernel stops at all but the first two.
_FRAME, _UNUSED, BATCH_FULL, NEEDS_MORE, HEADER = range(5)
HUGE_FRAME, BAD_LENGTH, UNEQUAL_LENGTHS, OVERRUN, BAD_INTERFACE = range(5, 10)  # kinds of damage

SECTION = np.dtype(
    [
        ("pcap_signature", "i8"),  # the first 8 bytes of a pcap file, which recur where files were joined
        ("pcap_record_header", "i8"),  # 0 for pcapng
        ("last_time", "i8"),
        ("big_endian", "?"),
    ],
    align=True,
)

INTERFACE = np.dtype(
    [
        ("link", "i8"),
        ("snap_length", "i8"),
        ("ticks_per_second", "u8"),
        ("offset_seconds", "i8"),
        ("tick", "i8"),  # in nanoseconds
        ("plain_ticks", "u8"),  # below this count, the time is just ticks times `tick`
    ]
)

_READ_AHEAD = 2048


@kernel
def read_frames(
    data: Bytes,
    at: int,
    sections: Rows,
    interfaces: Rows,
    rows: Rows,
    batch_size: int,
    skipped: NDArray[np.int64],
) -> tuple[int, int, int, int, int]:
    """Decode frames from `data[at:]` into `rows`, which has room for `batch_size + FRAME_ROWS`.

    Returns why and where it stopped, the number of rows, and the frames that gave rows and gave none.
    The latter are also added to `skipped`, by reason.
    """
    section: Row = sections[0]
    count = decoded = missed = 0
    last_time = section.last_time
    while True:
        if count > max(batch_size - FRAME_ROWS + 1, 0):
            found = BATCH_FULL
            break
        prefetch(data, at + _READ_AHEAD)
        if section.pcap_record_header:
            found, size, start, captured, wire, link, time = _pcap_record(data, at, section, interfaces[0])
        else:
            found, size, start, captured, wire, link, time = _block(data, at, section, interfaces, last_time)
        if found == _FRAME:
            last_time = time
            added = decode_frame(
                data, start, start + captured, start + max(wire, captured), link, time, rows, count
            )
            if added > 0:
                count, decoded = count + added, decoded + 1
            else:
                skipped[added] += 1
                missed += 1
        elif found != _UNUSED:
            break
        at += size
    section.last_time = last_time
    return found, at, count, decoded, missed


# What was found and its size; for a frame also its start, captured and wire lengths, link type and time.
_Found = tuple[int, int, int, int, int, int, int]


@inlined
def _word(data: Bytes, at: int, section: Row) -> int:
    return big32(data, at, len(data)) if section.big_endian else little32(data, at, len(data))


@inlined
def _pcap_record(data: Bytes, at: int, section: Row, interface: Row) -> _Found:
    if at + 16 > len(data):
        return NEEDS_MORE, 0, 0, 0, 0, 0, 0
    if big64(data, at, len(data)) == section.pcap_signature:
        return HEADER, 0, 0, 0, 0, 0, 0
    time = _word(data, at, section) * SECOND + _word(data, at + 4, section) * interface.tick
    captured, wire = _word(data, at + 8, section), _word(data, at + 12, section)
    size = section.pcap_record_header + captured
    found = HUGE_FRAME if captured > MAX_PCAP_FRAME else NEEDS_MORE if at + size > len(data) else _FRAME
    return found, size, at + section.pcap_record_header, captured, wire, interface.link, time


@inlined
def _block(data: Bytes, at: int, section: Row, interfaces: Rows, last_time: int) -> _Found:
    block_type, size = _word(data, at, section), _word(data, at + 4, section)
    found = _check_block(data, at, block_type, size, section)
    if found != _FRAME:
        return found, size, 0, 0, 0, 0, 0
    simple = block_type == _SIMPLE_PACKET_BLOCK
    number = 0 if simple else _word(data, at + 8, section)
    if block_type == _OLD_PACKET_BLOCK:
        number = big16(data, at + 8, len(data)) if section.big_endian else little16(data, at + 8, len(data))
    if number >= len(interfaces):
        return BAD_INTERFACE, 0, 0, 0, 0, 0, 0
    interface: Row = interfaces[np.uint64(number)]
    if simple:
        start, wire, time = at + 12, _word(data, at + 8, section), last_time
        captured = min(wire, interface.snap_length or wire)
    else:
        start, captured, wire = at + 28, _word(data, at + 20, section), _word(data, at + 24, section)
        ticks = np.uint64(_word(data, at + 12, section) << 32 | _word(data, at + 16, section))
        time = (
            np.int64(ticks) * interface.tick if ticks < interface.plain_ticks else _time_of(ticks, interface)
        )
    found = OVERRUN if start + captured + 4 > at + size else _FRAME
    return found, size, start, captured, wire, interface.link, time


@inlined
def _check_block(data: Bytes, at: int, block_type: int, size: int, section: Row) -> int:
    if at + EMPTY_BLOCK > len(data):
        return NEEDS_MORE
    if block_type == SECTION_BLOCK:  # its length may be in another byte order
        return HEADER
    if size < EMPTY_BLOCK or size > MAX_BLOCK or size & 3:
        return BAD_LENGTH
    if at + size > len(data):
        return NEEDS_MORE
    if _word(data, at + size - 4, section) != size:
        return UNEQUAL_LENGTHS
    if block_type in (_PACKET_BLOCK, _SIMPLE_PACKET_BLOCK, _OLD_PACKET_BLOCK):
        return _FRAME
    return HEADER if block_type == INTERFACE_BLOCK else _UNUSED


@subroutine
def _time_of(ticks: np.uint64, interface: Row) -> int:
    whole, rest = ticks // interface.ticks_per_second, ticks % interface.ticks_per_second
    seconds = float(whole) + interface.offset_seconds  # as a float, which cannot overflow
    if seconds < 0:
        return 0
    if seconds >= LATEST_SECOND:
        return LATEST_TIME
    return int(seconds) * SECOND + int(float(rest) * (SECOND / interface.ticks_per_second))
