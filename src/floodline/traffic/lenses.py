"""A recording of every packet, as lesser inputs would show it: one direction, a sample, or flow records."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline.traffic.addresses import Network, within
from floodline.traffic.flow_record import FLOW_RECORD
from floodline.traffic.record import (
    CARRIER,
    FIN,
    KNOWN_FLAGS,
    KNOWN_PORTS,
    LATER_FRAGMENT,
    RST,
    SAMPLED,
    SECOND,
    TCP,
    UDP,
    Rows,
)

_ADDRESSES = ("source_high", "source_low", "destination_high", "destination_low")
_ODD = np.uint64(0x9E3779B97F4A7C15)
_PADDED_LENGTH, _ETHERNET_HEADER = 46, 14


@dataclass(frozen=True, slots=True, kw_only=True)
class Exporter:
    """A router's flow cache, with its habits."""

    active_seconds: float = 60
    inactive_seconds: float = 15
    flush_seconds: float = 1  # it looks for expired flows this often
    flags: str = "all"  # ORed over the flow; or those of its "first" packet; or "none"
    counts_link_layer: bool = False


def going_to(rows: Rows, networks: Sequence[Network]) -> NDArray[np.bool_]:
    high, low = rows["destination_high"], rows["destination_low"]
    return np.any([np.zeros(len(rows), bool), *(within(high, low, each) for each in networks)], axis=0)  # type: ignore[return-value]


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
    """The flow records of packets or samples, in order of arrival. A router does not look into tunnels."""
    rows = rows.compress(rows["tunnel_depth"] == 0)
    has_ports = (rows["protocol"] == TCP) | (rows["protocol"] == UDP)
    ports = [rows[name] * has_ports for name in ("source_port", "destination_port")]
    key = rows["protocol"].astype(np.uint64)
    for part in (*(rows[name] for name in _ADDRESSES), *ports, rows["icmp_type"], rows["ingress"]):
        key = ((key ^ part) * _ODD) ^ (key >> np.uint64(29))
    order = np.lexsort((rows["time"], key))
    rows, key = rows.take(order), key[order]
    firsts, is_active = _record_starts(rows["time"], key, exporter)
    flows, first = np.zeros(len(firsts), FLOW_RECORD), rows.take(firsts)
    if not len(flows):
        return flows
    for name in (*_ADDRESSES, "ingress", "protocol", "icmp_type", "icmp_code"):
        flows[name] = first[name]
    flows["source_port"], flows["destination_port"] = (each[order[firsts]] for each in ports)
    lengths = rows["ip_length"].astype(np.int64)
    if exporter.counts_link_layer:
        lengths = np.maximum(lengths, _PADDED_LENGTH) + _ETHERNET_HEADER
    flows["packets"], flows["bytes"] = np.diff(firsts, append=len(rows)), np.add.reduceat(lengths, firsts)
    flows["sampling"] = first["packets"]
    flags = np.bitwise_or.reduceat(rows["tcp_flags"], firsts)
    flows["tcp_flags"] = {"all": flags, "first": first["tcp_flags"], "none": 0}[exporter.flags]
    is_opaque = (first["kind"] == CARRIER) & ~has_ports[order[firsts]]
    is_opaque |= (first["fragment"] == LATER_FRAGMENT) & (first["protocol"] != UDP)
    flows["known"] = KNOWN_PORTS * ~is_opaque | KNOWN_FLAGS * (flows["tcp_flags"] != 0)
    ends = rows["time"][firsts + flows["packets"] - 1]
    wait = int(exporter.inactive_seconds * SECOND) * ~(is_active | (flags & (FIN | RST) != 0))
    flush = int(exporter.flush_seconds * SECOND)
    flows["arrival"] = ((ends + wait) // flush + 1) * flush
    flows["age"], flows["duration"] = flows["arrival"] - ends, ends - first["time"]
    return flows.take(np.lexsort((ends, flows["arrival"])))


def _record_starts(
    times: NDArray[np.int64], key: NDArray[np.uint64], exporter: Exporter
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """The first row of each record, and whether it was the active timeout that ended it."""
    is_new_flow = np.ones(len(times), bool)
    is_new_flow[1:] = (key[1:] != key[:-1]) | (np.diff(times) > exporter.inactive_seconds * SECOND)
    began = times[np.maximum.accumulate(np.arange(len(times)) * is_new_flow)]
    period = (times - began) // int(exporter.active_seconds * SECOND)
    firsts = np.flatnonzero(is_new_flow | (np.diff(period, prepend=0) != 0))
    return firsts, np.append(~is_new_flow[firsts[1:]], False)[: len(firsts)]
