"""A recording of every packet, as lesser inputs would show it: one direction, a sample, or flow records."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline.compiled import folded_product, inlined, kernel
from floodline.traffic.addresses import Network, within
from floodline.traffic.record import (
    ADDRESS_FIELDS,
    CARRIER,
    FIN,
    FLOW_RECORD,
    KNOWN_FLAGS,
    KNOWN_PORTS,
    LATER_FRAGMENT,
    RST,
    SAMPLED,
    SECOND,
    TCP,
    UDP,
    Row,
    Rows,
)
from floodline.traffic.services import ETHERNET_HEADER

_ODD = np.uint64(0x9E3779B97F4A7C15)
_PADDED_LENGTH = 46
_NEVER = 1 << 62
# A flow in a router's cache. `arrival` is when it will be reported, unless another packet comes.
_ENTRY = np.dtype(
    [
        ("key", "u8"),
        *ADDRESS_FIELDS,
        *((name, "i8") for name in ("first", "last", "deadline", "arrival", "packets", "bytes")),
        ("sampling", "u4"),
        *((name, "u2") for name in ("source_port", "destination_port", "ingress")),
        *((name, "u1") for name in ("protocol", "tcp_flags", "first_flags", "icmp_type", "icmp_code")),
        ("is_opaque", "?"),
    ]
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Exporter:
    """A router's flow cache, and how it is configured."""

    active_seconds: float = 60
    inactive_seconds: float = 15
    flush_seconds: float = 1  # it looks for expired flows this often
    flags: str = "all"  # ORed over the flow; or those of its "first" packet; or "none"
    counts_link_layer: bool = False


def going_to(rows: Rows, networks: Sequence[Network]) -> NDArray[np.bool_]:
    high, low = rows["destination_high"], rows["destination_low"]
    inside = [np.zeros(len(rows), bool), *(within(high, low, network) for network in networks)]
    return np.asarray(np.any(inside, axis=0))


def inbound(rows: Rows, site: Sequence[Network], answers_seen: float = 0) -> Rows:
    """What goes to the site, and what it sends to a share of its peers, as over an asymmetric route."""
    is_seen = (rows["destination_low"] * _ODD >> np.uint64(54)) < answers_seen * 1024
    return rows.compress(going_to(rows, site) | is_seen)


def sampled(rows: Rows, one_in: int, rng: np.random.Generator) -> Rows:
    rows = rows.compress(rng.integers(one_in, size=len(rows)) == 0)
    rows["packets"] *= one_in
    rows["known"] |= SAMPLED
    return rows


def exported(rows: Rows, exporter: Exporter) -> Rows:
    """The flow records of packets or samples, in order of arrival."""
    return FlowCache(exporter).feed(rows.take(np.argsort(rows["time"], kind="stable")), _NEVER)


class FlowCache:
    """Turns packets or samples into flow records as they come. A router does not look into tunnels."""

    def __init__(self, exporter: Exporter, busy_since: int | None = None) -> None:
        """A router that was busy before its first row has flows whose active timeouts are out of step."""
        self._exporter, self._open = exporter, np.zeros(0, _ENTRY)
        self._busy_since = -_NEVER if busy_since is None else busy_since

    def feed(self, rows: Rows, until: int) -> Rows:
        """Take the rows before a time, in order. Returns the records that arrive before it, in order."""
        exporter, held = self._exporter, len(self._open)
        entries = np.empty(held + len(rows), _ENTRY)
        entries.view(np.uint8)[: self._open.nbytes] = self._open.view(np.uint8)
        slots = np.full(2 << len(entries).bit_length(), -1, np.int32)
        timeouts = exporter.active_seconds, exporter.inactive_seconds, exporter.flush_seconds
        active, inactive, flush = (max(int(timeout * SECOND), 1) for timeout in timeouts)
        settings = active, inactive, flush, self._busy_since, exporter.counts_link_layer
        entries = entries[
            : _count(np.require(rows, requirements=["C", "W"]), entries, held, slots, *settings)
        ]
        is_due = entries["arrival"] < until
        self._open, due = entries.compress(~is_due), np.flatnonzero(is_due)
        due = due[np.lexsort((entries["last"][due], entries["arrival"][due]))]
        flows = np.zeros(len(due), FLOW_RECORD)
        _report(entries, due, ("all", "first", "none").index(exporter.flags), flows)
        return flows


@inlined
def _key(row: Row, source_port: int, destination_port: int) -> np.uint64:
    ports = source_port << 16 | destination_port
    key = np.uint64(ports << 32 | np.int64(row.ingress) << 16 | np.int64(row.protocol) << 8 | row.icmp_type)
    for part in (row.source_high, row.source_low, row.destination_high, row.destination_low):
        key = folded_product(key, _ODD) ^ part
    return folded_product(key, _ODD)  # type: ignore[no-any-return]


@inlined
def _slot(slots: NDArray[np.int32], entries: Rows, key: np.uint64) -> int:
    slot = np.int64(key >> np.uint64(24)) & len(slots) - 1
    while slots[slot] >= 0 and entries[slots[slot]]["key"] != key:
        slot = slot + 1 & len(slots) - 1
    return slot  # type: ignore[return-value]


@kernel
def _count(
    rows: Rows,
    entries: Rows,
    count: int,
    slots: NDArray[np.int32],
    active: int,
    inactive: int,
    flush: int,
    busy_since: int,
    counts_link_layer: bool,
) -> int:
    """Add the rows to the first `count` entries, or to new ones. Returns how many entries there are."""
    for index in range(count):
        slots[_slot(slots, entries, entries[index]["key"])] = index
    for index in range(len(rows)):
        row: Row = rows[index]
        if row.tunnel_depth:
            continue
        has_ports = row.protocol in (TCP, UDP)
        source_port = np.int64(row.source_port) * has_ports
        destination_port = np.int64(row.destination_port) * has_ports
        key = _key(row, source_port, destination_port)  # type: ignore[arg-type]
        slot = _slot(slots, entries, key)
        if slots[slot] < 0 or entries[slots[slot]]["arrival"] <= row.time:
            slots[slot], count = count, count + 1
            new: Row = entries[slots[slot]]
            new.key, new.first, new.packets, new.bytes, new.tcp_flags = key, row.time, 0, 0, 0
            new.source_high, new.source_low = row.source_high, row.source_low
            new.destination_high, new.destination_low = row.destination_high, row.destination_low
            new.source_port, new.destination_port, new.ingress = source_port, destination_port, row.ingress
            new.protocol, new.icmp_type, new.icmp_code = row.protocol, row.icmp_type, row.icmp_code
            new.sampling, new.first_flags = row.packets, row.tcp_flags
            is_later = row.fragment == LATER_FRAGMENT and row.protocol != UDP
            new.is_opaque = is_later or (row.kind == CARRIER and not has_ports)
            earlier = busy_since + np.int64(key % np.uint64(active))
            new.deadline = earlier if earlier > row.time else row.time + active
        entry: Row = entries[slots[slot]]
        length = int(row.ip_length)
        entry.bytes += max(length, _PADDED_LENGTH) + ETHERNET_HEADER if counts_link_layer else length
        entry.packets = entry.packets + 1
        entry.last = row.time
        entry.tcp_flags = entry.tcp_flags | row.tcp_flags
        expiry = min(entry.deadline, row.time + (0 if entry.tcp_flags & (FIN | RST) else inactive))
        entry.arrival = (max(expiry, row.time) // flush + 1) * flush
    return count


@kernel
def _report(entries: Rows, due: NDArray[np.intp], flags: int, flows: Rows) -> None:
    for index in range(len(due)):
        entry: Row = entries[due[index]]
        flow: Row = flows[index]
        flow.arrival = entry.arrival
        flow.age = entry.arrival - entry.last
        flow.duration = entry.last - entry.first
        flow.source_high, flow.source_low = entry.source_high, entry.source_low
        flow.destination_high, flow.destination_low = entry.destination_high, entry.destination_low
        flow.packets, flow.bytes, flow.sampling = entry.packets, entry.bytes, entry.sampling
        flow.source_port, flow.destination_port = entry.source_port, entry.destination_port
        flow.ingress, flow.protocol = entry.ingress, entry.protocol
        flow.icmp_type, flow.icmp_code = entry.icmp_type, entry.icmp_code
        flow.tcp_flags = (entry.tcp_flags, entry.first_flags, np.uint8(0))[flags]
        flow.known = (0 if entry.is_opaque else KNOWN_PORTS) | (KNOWN_FLAGS if flow.tcp_flags else 0)
