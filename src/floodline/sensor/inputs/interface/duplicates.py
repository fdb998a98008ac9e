"""Counting a packet once, however often the watched interfaces show it.

A router shows a packet as it comes and as it goes, and a bridge, bond or VLAN shows what its ports do.
Each direction of each interface is a view. Of the packets that look alike within one second, as many
count as the view with the most has shown. So the first sighting is the one that counts, a question
still precedes its answer, and a flood of identical packets keeps its rate.

Under sampling the views keep different packets. Then all to one destination look alike, and only the
views that have shown each other's packets before are set against each other.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline.compiled import folded_product, inlined, kernel
from floodline.traffic.record import CARRIER, RECORD, SAMPLED, SECOND, TCP, Batch, Bytes, Row, Rows
from floodline.traffic.wire import big32

_BUCKETS, _WAYS = 1 << 15, 4
_ENTRY = np.dtype([("tag", "u4"), ("time", "u4")])  # the time is in steps of about a millisecond, and wraps
_STEP_BITS = 20
_ODD_A, _ODD_B = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_IPV4_IDENTIFICATION, _IPV6_TCP_SEQUENCE = 4, 44  # from the start of the IP header
_SHOWN, _COUNTED = range(2)


class _Tables(NamedTuple):
    entries: Rows
    packets: NDArray[np.uint32]  # by entry and view: how many it has shown, and how many of those counted
    overlap: NDArray[np.bool_]  # whether two views have shown the same packet
    sampled_until: NDArray[np.int64]


class Duplicates:
    """Shared by all the watched interfaces."""

    def __init__(self, interfaces: int) -> None:
        self.interfaces, views, size = interfaces, 2 * interfaces, _BUCKETS * _WAYS
        self._tables = _Tables(
            np.zeros(size, _ENTRY),
            np.zeros((size, views, 2), np.uint32),
            np.eye(views, dtype=np.bool_),
            np.zeros(1, np.int64),
        )
        # Load the kernel now: the rings would overflow while it compiles.
        self.removed_from(Batch(np.zeros(0, RECORD), np.frombuffer(b"", np.uint8)), 0, np.zeros(0, np.bool_))

    def removed_from(self, batch: Batch, interface: int, is_outgoing: NDArray[np.bool_]) -> Batch:
        """The rows that count, moved up in place."""
        kept = _keep_first_sightings(self._tables, batch.rows, batch.data, interface, is_outgoing)
        return Batch(batch.rows[:kept], batch.data)


@kernel
def _keep_first_sightings(
    tables: _Tables, rows: Rows, data: Bytes, interface: int, is_outgoing: NDArray[np.bool_]
) -> int:
    kept, counts = 0, True
    for index in range(len(rows)):
        row: Row = rows[index]
        if row.kind != CARRIER:  # which shares the fate of what it carried
            counts = _counts(tables, row, data, 2 * interface + is_outgoing[index])
        if counts:
            rows[kept] = row
            kept += 1
    return kept


@inlined
def _counts(tables: _Tables, row: Row, data: Bytes, view: int) -> bool:
    if row.known & SAMPLED:
        tables.sampled_until[0] = row.time + SECOND
    is_exact = row.time >= tables.sampled_until[0]
    key = _mixed(_mixed(row.destination_high, row.destination_low), np.uint64(row.time // SECOND))
    if is_exact:
        key = _mixed(key, _likeness(row, data))
    entry, counted = _entry_for(tables, key, row.time), 0
    for other in range(len(tables.overlap)):
        if is_exact and tables.packets[entry, other, _SHOWN]:
            tables.overlap[view, other] = tables.overlap[other, view] = True
        if tables.overlap[view, other]:
            counted += tables.packets[entry, other, _COUNTED]
    tables.packets[entry, view, _SHOWN] += row.packets
    if tables.packets[entry, view, _SHOWN] <= counted:
        return False
    tables.packets[entry, view, _COUNTED] += row.packets
    return True


@inlined
def _likeness(row: Row, data: Bytes) -> np.uint64:
    """Of the fields that forwarding leaves alone."""
    end, serial = row.offset + row.captured, 0
    if big32(data, row.offset, end) >> 28 == 4:
        serial = big32(data, row.offset + _IPV4_IDENTIFICATION, end)
    elif row.protocol == TCP:
        serial = big32(data, row.offset + _IPV6_TCP_SEQUENCE, end)
    ports = (np.int64(row.source_port) << 16 | row.destination_port) << 16 | row.protocol << 8 | row.tcp_flags
    header = _mixed(np.uint64(ports), np.uint64(np.int64(row.ip_length) << 32 | serial))
    return _mixed(_mixed(row.source_high, row.source_low), header)


@inlined
def _mixed(first: np.uint64, second: np.uint64) -> np.uint64:
    return np.uint64(folded_product(folded_product(first ^ _ODD_A, _ODD_B) ^ second, _ODD_A))


@inlined
def _entry_for(tables: _Tables, key: np.uint64, time: int) -> int:
    """A new one takes the place of its bucket's stalest."""
    first, tag = int(np.int64(key & np.uint64(_BUCKETS - 1))) * _WAYS, np.uint32(key >> np.uint64(32))
    now, stalest, longest = time >> _STEP_BITS, first, -1
    for index in range(first, first + _WAYS):
        entry: Row = tables.entries[index]
        if entry.tag == tag:
            entry.time = now
            return index
        idle = (now + (SECOND >> _STEP_BITS) - entry.time) & 0xFFFFFFFF  # another ring may be read ahead
        if idle > longest:
            stalest, longest = index, idle
    tables.entries[stalest]["tag"], tables.entries[stalest]["time"] = tag, now
    for view in range(len(tables.overlap)):
        tables.packets[stalest, view, _SHOWN] = tables.packets[stalest, view, _COUNTED] = 0
    return stalest
