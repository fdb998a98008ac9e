"""Checks, tests, traces and outages, and the frames of group addresses."""

import numpy as np
import pytest

from floodline.scenarios import generate, write
from floodline.traffic.record import ACK, FIN, RST, SYN, TCP, UDP
from tests.scenarios.readers import tshark

SEEDS = range(8)
STEADY = {"pps": 1000, "seconds": 20, "shape": "steady", "target": "192.0.2.10"}


def both_ways(name, seed, **knobs):
    rows = generate(name, seed=seed, **knobs).rows
    is_inbound = rows["destination_low"] & 0xFFFFFFFF == 0xC000020A
    return rows[is_inbound], rows[~is_inbound]


@pytest.mark.parametrize("seed", SEEDS)
def test_health_checks_are_answered_carry_nothing_and_end(seed):
    inbound, outbound = both_ways("health-checks", seed, **STEADY)
    syns = (inbound["tcp_flags"] == SYN).sum()
    assert len(set(inbound["source_low"])) <= 16
    assert not inbound["payload_length"].any()
    assert (outbound["tcp_flags"] == SYN | ACK).sum() == pytest.approx(syns, rel=0.05)
    assert (inbound["tcp_flags"] & (FIN | RST) != 0).sum() == pytest.approx(syns, rel=0.1)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_restarting_server_only_resets_for_a_while_and_then_serves(seed):
    _, outbound = both_ways("server-restart", seed, **STEADY)
    refused = outbound["time"][outbound["tcp_flags"] == RST | ACK]
    served = outbound["time"][outbound["tcp_flags"] & RST == 0]
    assert served[0] < 1 < 4 <= refused[0]
    assert not np.any((served > refused[0]) & (served < refused[-1] - 0.001))
    assert served[-1] > refused[-1] or refused[-1] > 19


@pytest.mark.parametrize("seed", SEEDS)
def test_a_dead_host_is_silent_while_its_clients_repeat_their_syns(seed):
    inbound, outbound = both_ways("dead-host", seed, **STEADY)
    times = np.append(outbound["time"], 20)
    down, up = times[np.argmax(np.diff(times)) :][:2]
    syns = inbound[(inbound["tcp_flags"] == SYN) & (inbound["time"] > down) & (inbound["time"] < up)]
    assert up - down >= 4
    assert len(syns) > 1.1 * len(np.unique(syns[["source_low", "source_port"]]))


@pytest.mark.parametrize("seed", SEEDS)
def test_traceroutes_have_small_ttls(seed):
    probes = min(both_ways("traceroutes", seed, **STEADY), key=lambda rows: rows["ttl"].max(initial=0) or 255)
    assert probes["ttl"].min() == 1
    assert probes["ttl"].max() <= 20


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fast_scan_tries_a_thousand_ports_within_a_second(seed):
    inbound, _ = both_ways("fast-scan", seed)
    assert len(set(inbound["source_low"])) == 1
    assert len(set(inbound["destination_port"][inbound["time"] <= 1])) >= 200  # retries take up the rest
    assert len(inbound) >= 900


@pytest.mark.parametrize("seed", SEEDS)
def test_a_udp_test_lies_within_its_control_connection(seed):
    inbound, _ = both_ways("udp-test", seed, **STEADY)
    data, control = (inbound[inbound["protocol"] == protocol] for protocol in (UDP, TCP))
    assert len(set(inbound["source_low"])) == 1
    assert control["time"][0] < data["time"][0] < data["time"][-1] < control["time"][-1]
    assert len(data) == pytest.approx(20_000, rel=0.2)


@pytest.mark.parametrize("tunnel", [None, "vlan", "vxlan"])
@pytest.mark.parametrize(
    ("target", "mac"),
    [
        ("233.252.0.9", "01:00:5e:7c:00:09"),
        ("ff3e::db8:0:7", "33:33:00:00:00:07"),
        ("255.255.255.255", "ff:ff:ff:ff:ff:ff"),
        ("240.0.0.1", "02:00:00:00:00:02"),
    ],
)
def test_only_a_group_address_has_a_group_mac(tmp_path, target, mac, tunnel):
    scene = generate("udp-flood", target=target, pps=10, seconds=1).one_way()
    write(scene.tunnelled(tunnel) if tunnel else scene, path := tmp_path / "a.pcap")
    frame = path.read_bytes()[40:]
    assert frame[50 if tunnel == "vxlan" else 0 :][:6].hex(":") == mac


def test_tshark_sees_multicast_video_go_to_a_group(tmp_path):
    write(scene := generate("multicast-video", budget=200), path := tmp_path / "a.pcap")
    assert len(tshark(path, "eth.dst.ig == 1", "eth.dst")) == len(scene)
