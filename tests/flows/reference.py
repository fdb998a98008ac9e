"""Flows and their features, the plain and slow way: keep every packet, then apply the definitions."""

from itertools import groupby, pairwise
from statistics import fmean, stdev

from floodline.measure.flow_schema import FLAG_NAMES
from floodline.traffic.addresses import address_of
from floodline.traffic.record import ACK, FIN, ICMP, ICMPV6, RECORD, RST, SYN, TCP, UDP

SECOND = 1_000_000


def flows_in(rows):
    """For unfragmented packets in time order, with no IP options."""
    flows, latest = [], {}
    for values in rows.tolist():
        packet = dict(zip(RECORD.names, values, strict=True))
        packet["time"] //= 1000
        for end in "source", "destination":
            packet[end] = address_of(packet[f"{end}_high"], packet[f"{end}_low"])
        packet["sender"] = packet["source"], packet["source_port"]
        key = (
            packet["protocol"],
            frozenset([packet["sender"], (packet["destination"], packet["destination_port"])]),
        )
        flow = latest.get(key)
        opens = packet["tcp_flags"] & (SYN | ACK | FIN | RST) == SYN
        if (
            flow is None
            or packet["time"] - flow[0]["time"] > 120 * SECOND
            or (opens and any(each["tcp_flags"] & (FIN | RST) for each in flow))
        ):
            flows.append(flow := [])
            latest[key] = flow
        flow.append(packet)
    return [describe(flow) for flow in flows]


def statistics(name, values):
    return {
        f"{name}_mean": fmean(values) if values else 0,
        f"{name}_std": stdev(values) if len(values) > 1 else 0,
        f"{name}_max": max(values, default=0),
        f"{name}_min": min(values, default=0),
    }


def gaps(packets):
    return [later["time"] - earlier["time"] for earlier, later in pairwise(packets)]


def lengths(packets):
    return [each["payload_length"] for each in packets]


def span(packets):
    return sum(gaps(packets))


def split_at(packets, gap):
    parts = [[packets[0]]]
    for packet, waited in zip(packets[1:], gaps(packets), strict=True):
        if waited > gap:
            parts.append([])
        parts[-1].append(packet)
    return parts


def count(packets, flag):
    return sum(each["tcp_flags"] >> FLAG_NAMES.index(flag) & 1 for each in packets)


def rate(amount, packets):
    return amount * SECOND / span(packets) if span(packets) else None


def header(packet):
    if packet["protocol"] == TCP:
        return packet["ip_length"] - packet["payload_length"] - (20 if packet["source"].version == 4 else 40)
    return 8 if packet["protocol"] in (UDP, ICMP, ICMPV6) else 0


def of_side(flow, own):
    payloads = [each for each in flow if each["payload_length"]]
    runs = [list(run) for _, run in groupby(payloads, lambda each: each["sender"])]
    bulks = [
        part
        for run in runs
        for part in split_at(run, SECOND)
        if len(part) >= 4 and own and part[0]["sender"] == own[0]["sender"]
    ]
    bulk_bytes, bulk_time = [sum(lengths(bulk)) for bulk in bulks], sum(map(span, bulks))
    subflows = len(split_at(flow, SECOND))
    return {
        "packets": len(own),
        "bytes": sum(lengths(own)),
        **statistics("length", lengths(own)),
        "pps": rate(len(own), flow),
        "iat_total": span(own),
        **statistics("iat", gaps(own)),
        **{f"{flag}_count": count(own, flag) for flag in ("psh", "urg", "rst")},
        "header_bytes": sum(map(header, own)),
        "header_min": min(map(header, own), default=0),
        "data_packets": sum(map(bool, lengths(own))),
        "first_window": own[0]["window"] if own and own[0]["protocol"] == TCP else None,
        "bulk_bytes": fmean(bulk_bytes) if bulks else 0,
        "bulk_packets": fmean(map(len, bulks)) if bulks else 0,
        "bulk_rate": sum(bulk_bytes) * SECOND / bulk_time if bulk_time else 0,
        "subflow_packets": len(own) / subflows,
        "subflow_bytes": sum(lengths(own)) / subflows,
    }


def describe(flow):
    first = flow[0]
    forward = [each for each in flow if each["sender"] == first["sender"]]
    backward = [each for each in flow if each["sender"] != first["sender"]]
    is_icmp = first["protocol"] in (ICMP, ICMPV6)
    return {
        **{name: first[name] for name in ("time", "source_port", "destination_port", "protocol")},
        **{name: str(first[name]) for name in ("source", "destination")},
        "duration": span(flow),
        **{f"fwd_{name}": value for name, value in of_side(flow, forward).items()},
        **{f"bwd_{name}": value for name, value in of_side(flow, backward).items()},
        "bytes_per_second": rate(sum(lengths(flow)), flow),
        "pps": rate(len(flow), flow),
        **statistics("iat", gaps(flow)),
        **statistics("length", lengths(flow)),
        "length_variance": statistics("", lengths(flow))["_std"] ** 2,
        **{f"{flag}_count": count(flow, flag) for flag in FLAG_NAMES},
        **{f"first_{flag}": count([first], flag) for flag in FLAG_NAMES},
        "down_up_ratio": len(backward) / len(forward),
        **statistics("active", [span(part) for part in split_at(flow, 5 * SECOND)[:-1] if span(part)]),
        **statistics("idle", [gap for gap in gaps(flow) if gap > 5 * SECOND]),
        **{name: first[name] if is_icmp else None for name in ("icmp_type", "icmp_code")},
    }
