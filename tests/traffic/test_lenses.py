"""Packets as lesser inputs show them."""

from ipaddress import ip_network

import numpy as np
import pytest

from floodline.traffic.addresses import IPV4_MARK
from floodline.traffic.lenses import Exporter, FlowCache, exported, inbound, sampled
from floodline.traffic.record import (
    ACK,
    FIN,
    KNOWN_FLAGS,
    RECORD,
    SAMPLED,
    SECOND,
    SYN,
    TCP,
    joined,
)

HOST = IPV4_MARK << 32 | 0xC000020A


def packets(seconds, **fields):
    rows = np.zeros(len(seconds), RECORD)
    rows["time"] = np.asarray(seconds) * SECOND
    usual = {"destination_low": HOST, "protocol": TCP, "tcp_flags": ACK, "packets": 1, "ip_length": 40}
    for name, values in (usual | fields).items():
        rows[name] = values
    return rows


def told(flows):
    """Each record's arrival, age and duration in seconds, and its packets."""
    return [(x["arrival"] / SECOND, x["age"] / SECOND, x["duration"] / SECOND, x["packets"]) for x in flows]


def test_a_flow_is_reported_when_it_has_been_idle():
    assert told(exported(packets([0.5, 2.5, 40.5]), Exporter())) == [(18, 15.5, 2, 2), (56, 15.5, 0, 1)]


def test_a_long_flow_is_reported_at_each_active_timeout():
    flows = exported(packets(np.arange(0.5, 130)), Exporter())
    assert told(flows) == [(61, 0.5, 60, 61), (122, 0.5, 60, 61), (145, 15.5, 7, 8)]


@pytest.mark.parametrize(("habit", "flags"), [("all", SYN | ACK | FIN), ("first", SYN), ("none", 0)])
def test_a_closed_connection_is_reported_at_once_with_the_exporter_s_flags(habit, flags):
    (flow,) = exported(packets([0.25, 0.5, 0.75], tcp_flags=[SYN, ACK, FIN | ACK]), Exporter(flags=habit))
    assert (flow["arrival"], flow["tcp_flags"], bool(flow["known"] & KNOWN_FLAGS)) == (
        SECOND,
        flags,
        bool(flags),
    )


def test_the_link_layer_counts_with_its_padding():
    (flow,) = exported(packets([0, 1], ip_length=[40, 1500]), Exporter(counts_link_layer=True))
    assert flow["bytes"] == 60 + 1514


def test_what_a_tunnel_carries_is_not_reported():
    assert not len(exported(packets([0], tunnel_depth=1), Exporter()))
    assert not len(exported(packets([]), Exporter()))


def test_a_cache_fed_in_pieces_gives_the_same_records():
    rng = np.random.default_rng(0)
    ports = rng.zipf(1.3, 20_000) % 65_536
    flags = rng.choice([ACK, FIN], 20_000, p=[0.99, 0.01])
    rows = packets(np.sort(rng.uniform(0, 200, 20_000)), source_port=ports, tcp_flags=flags)
    whole, cache = exported(rows, Exporter()), FlowCache(Exporter())
    ends = np.arange(7.3, 300, 7.3) * SECOND
    pieces = np.split(rows, np.searchsorted(rows["time"], ends))
    flows = joined([cache.feed(piece, int(end)) for piece, end in zip(pieces, ends, strict=False)])
    assert flows.tolist() == whole.tolist()
    assert packets_by_port(whole["source_port"], whole["packets"]) == packets_by_port(ports, None)


def packets_by_port(ports, weights):
    return np.bincount(ports, weights).tolist()


def test_samples_stand_for_the_packets_left_out():
    rows = sampled(packets(np.arange(100_000)), 100, np.random.default_rng(0))
    assert int(rows["packets"].sum()) == pytest.approx(100_000, rel=0.15)
    assert np.all(rows["known"] & SAMPLED)
    assert set(exported(rows, Exporter())["sampling"]) == {100}


def test_one_direction_keeps_the_answers_to_a_share_of_peers():
    rows = packets(np.arange(2000), destination_low=[HOST] * 1000 + list(range(HOST + 1000, HOST + 2000)))
    site = [ip_network("192.0.2.0/24")]
    assert len(inbound(rows, site)) == 1000
    assert len(inbound(rows, site, answers_seen=0.3)) == pytest.approx(1300, abs=50)
