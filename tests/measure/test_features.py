"""The feature kernel against its twin in plain Python, which keeps every packet in a dictionary of flows."""

import math
from collections import defaultdict
from itertools import permutations

import numpy as np
import pytest

from floodline.measure.classes import JUDGED_CLASSES, TrafficClass
from floodline.measure.meter import Meter
from floodline.measure.schema import FEATURE_NAMES
from floodline.measure.state import HOST, TICK, TICKS_A_SECOND
from floodline.traffic.record import ACK, FIN, RST, SECOND, SYN, TCP, UDP
from floodline.traffic.services import COMMON_PROTOCOLS, SESSION_PORTS, WEB_PORTS
from tests.plain_traffic import Net, batches, join

FEWEST_ROWS, LONGEST_REACH = 24, 10 * SECOND


def as_dicts(rows):
    return [dict(zip(rows.dtype.names, row, strict=True)) for row in rows.tolist()]


def end(row, side):
    return row[f"{side}_high"], row[f"{side}_low"], row[f"{side}_port"]


def flow_of(row):
    return row["protocol"], end(row, "source"), end(row, "destination")


def reverse_of(row):
    return row["protocol"], end(row, "destination"), end(row, "source")


def in_window(sample, tick):
    """The last second's rows. A slow lane makes up their number with older ones, each for one packet."""
    start = (tick.number + 1 - TICKS_A_SECOND) * TICK
    older = [row for row in sample[-FEWEST_ROWS:] if start - LONGEST_REACH <= row["time"] < start]
    return [row | {"weight": 1} for row in older] + [row for row in sample if row["time"] >= start]


def mean(rows, value):
    total = sum(row["weight"] for row in rows)
    return sum(row["weight"] * value(row) for row in rows) / total if rows else math.nan


def agreement(rows, value):
    pairs = [(a["weight"] * b["weight"], value(a) == value(b)) for a, b in permutations(rows, 2)]
    return sum(weight * same for weight, same in pairs) / sum(w for w, _ in pairs) if pairs else math.nan


def packet_features(rows, extra_length):
    def length(row):
        return row["ip_length"] - extra_length

    ported = [row for row in rows if row["protocol"] in (TCP, UDP)]
    sources = [end(row, "source")[:2] for row in rows]
    mean_length = mean(rows, length)
    return {
        "mean_length": mean_length,
        "length_spread": math.sqrt(mean(rows, lambda row: (length(row) - mean_length) ** 2)) / mean_length,
        "header_length": mean(rows, lambda row: length(row) - row["payload_length"]),
        "without_payload": mean(rows, lambda row: row["payload_length"] == 0),
        "full_size": mean(rows, lambda row: length(row) >= 1200),
        "fragments": mean(rows, lambda row: row["fragment"] != 0),
        "expiring": mean(rows, lambda row: row["ttl"] <= 16),
        "rare_protocols": mean(rows, lambda row: row["protocol"] not in COMMON_PROTOCOLS),
        "same_ports": mean(ported, lambda row: row["source_port"] == row["destination_port"]),
        "from_low_ports": mean(ported, lambda row: row["source_port"] < 1024),
        "from_web_ports": mean(ported, lambda row: row["source_port"] in WEB_PORTS),
        "from_session_ports": mean(ported, lambda row: row["source_port"] in SESSION_PORTS),
        "to_low_ports": mean(ported, lambda row: row["destination_port"] < 1024),
        "to_web_ports": mean(ported, lambda row: row["destination_port"] in WEB_PORTS),
        "same_source": agreement(rows, lambda row: row["source_low"]),
        "same_flow": agreement(rows, flow_of),
        "same_destination": agreement(rows, lambda row: row["destination_low"]),
        "same_source_port": agreement(ported, lambda row: row["source_port"]),
        "same_destination_port": agreement(ported, lambda row: row["destination_port"]),
        "same_length": agreement(rows, length),
        "same_protocol": agreement(rows, lambda row: row["protocol"]),
        "lone_sources": mean(rows, lambda row: sources.count(end(row, "source")[:2]) == 1),
    }


def flow_features(rows, flows):
    def share(flow, happened):
        return mean(rows, lambda row: any(map(happened, flows[flow(row)])))

    def is_data(packet):
        return packet["protocol"] == TCP and packet["payload_length"] > 0

    return {
        "answered": share(reverse_of, lambda packet: not packet["tcp_flags"] & RST),
        "refused": share(reverse_of, lambda packet: packet["tcp_flags"] & RST),
        "served": share(reverse_of, is_data),
        "completed": share(flow_of, lambda packet: packet["tcp_flags"] & (SYN | ACK) == ACK),
        "with_data": share(flow_of, is_data),
        "closed": share(flow_of, lambda packet: packet["tcp_flags"] & FIN),
        "short_flows": mean(rows, lambda row: len(flows[flow_of(row)]) <= 2),
        "flow_packets": mean(rows, lambda row: math.log2(min(len(flows[flow_of(row)]), 255))),
    }


def mixed_traffic(net):
    times = net.times(600, 1, 3)
    ports = net.rng.choice([443, 500, 4500, 40_000], len(times)), net.rng.choice([80, 40_000], len(times))
    varied = {"ttl": net.rng.choice([5, 64], len(times))}
    sizes = net.rng.choice([0, 100, 1300], len(times))
    closed = net.any_of(5000, times), 1, TCP, (net.ports(times), 22)
    return join(
        net.visits(40, 0, 3, 1),
        net.syn_flood(1500, 2, 3, 1, sources=30),
        net.inbound(times, *closed, 0, SYN),
        net.outbound(times + 0.001, *closed, 0, RST | ACK),
        net.inbound(times, net.any_of(40, times), 1, UDP, ports, sizes, **varied),
        *(net.inbound(times, net.any_of(900, times), 1, protocol, (0, 0), sizes) for protocol in (50, 253)),
    )


@pytest.mark.parametrize("version", [4, 6])
def test_the_kernel_gives_the_features_of_its_plain_twin(version):
    net = Net(version)
    rows, meter = mixed_traffic(net), Meter(protect=[net.prefix(1)])
    unseen, flows, compared = as_dicts(rows)[::-1], defaultdict(list), set()
    for ticks in [*map(meter.feed, batches(rows, 1000)), meter.finish()]:
        for tick in ticks:
            while unseen and unseen[-1]["time"] < tick.end - tick.shift:
                flows[flow_of(unseen[-1])].append(unseen.pop())
            for lane, features in zip(tick.windows["lane"].tolist(), tick.features.tolist(), strict=True):
                assert meter.lanes[lane]["level"] == HOST
                traffic_class, sample = meter.traffic_class(lane), as_dicts(meter.recent_rows(lane))
                window = in_window(sample, tick)
                expected = packet_features(window, net.ip_header - 20) | flow_features(window, flows)
                if traffic_class == TrafficClass.SERVICE:
                    expected |= {"answer_length": expected["mean_length"], "mean_length": math.nan}
                found = dict(zip(FEATURE_NAMES, features, strict=True))
                assert {name: found[name] for name in expected} == pytest.approx(
                    expected, rel=1e-3, abs=1e-3, nan_ok=True
                )
                assert np.flatnonzero(features[:JUDGED_CLASSES]).tolist() == [traffic_class]
                compared.add(traffic_class.name)
    assert compared >= {"SYN", "REQUEST", "UDP", "SERVICE", "OTHER"}
