"""Real nftables and Open vSwitch look behind IPv6 extension headers, as the matcher does."""

import json
import random
from dataclasses import replace
from ipaddress import ip_network

import pytest

from floodline.rules.match import matches
from floodline.rules.nftables import BEFORE_REASSEMBLY, alternatives, block
from floodline.rules.openflow import to_openflow
from floodline.rules.rule import Rule
from floodline.traffic.record import ICMPV6, SYN, TCP, UDP, UNFRAGMENTED
from testbed.processes import wait_for
from testbed.replay import replay
from testbed.switch import Switch
from tests.needs import program
from tests.rules.test_bpf import ETHERNET, HOSTS, decoded, extended_packet, framed, random_rule, write_capture

RECEIVER = "02:00:00:00:00:02"


@pytest.fixture
def frames():
    rng = random.Random(0)
    packets = [extended_packet(rng) for _ in range(1500)]
    # Linux drops a hop-by-hop header with more padding than it needs, before any rule.
    sound = [packet for packet in packets if packet[6] or not packet[41]]
    return [bytes.fromhex(RECEIVER.replace(":", "")) + framed(packet, ETHERNET, 0)[6:] for packet in sound]


def test_nftables(lab, tmp_path, frames):
    rng, capture = random.Random(0), write_capture(tmp_path / "a.pcap", frames)
    rules = [rule for rule in (random_rule(rng) for _ in range(300)) if rule.destination.version == 6]
    sender, receiver = lab.link(lab.host("sender"), "eth0", lab.host("receiver"), "eth0")
    receiver.host.hold(*HOSTS[6])
    receiver.host.ip(f"link set dev eth0 address {RECEIVER}")
    lines = [BEFORE_REASSEMBLY, f"ether daddr != {RECEIVER} drop"]
    for number, conditions in enumerate([*map(alternatives, rules), [""]]):
        lines += [f'{condition} counter comment "{number}"' for condition in conditions]
    (tmp_path / "a.nft").write_text("\n".join(block("table inet a", block("chain a", [*lines, "drop"]))))
    receiver.host.run("nft", "-f", tmp_path / "a.nft")
    replay(sender, capture, pps=5000).finish()

    def counted():
        counts = [0] * (len(rules) + 1)
        for entry in json.loads(receiver.host.run("nft", "--json", "list ruleset"))["nftables"]:
            if "comment" in (found := entry.get("rule", {})):
                counts[int(found["comment"])] += found["expr"][-1]["counter"]["packets"]
        return counts

    wait_for(lambda: counted()[-1] == len(frames), "every packet", 20)
    rows = decoded(capture)
    for rule, count in zip(rules, counted(), strict=False):
        assert count == matches(rule, rows).sum(), alternatives(rule)
    assert sum(map(bool, counted())) > len(rules) // 2


def test_open_vswitch(lab, tmp_path, frames):
    for name in ("ovs-ofctl", "ovs-vsctl", "ovs-vswitchd", "ovsdb-server", "ovsdb-tool"):
        program(name)
    switch, everyone = Switch(lab.host("ovs")), Rule(destination=ip_network("2001:db8::/32"))
    rules = [
        replace(everyone, protocol=UDP, source_ports=((161, 161),)),
        replace(everyone, protocol=TCP, flags_set=SYN),
        replace(everyone, protocol=ICMPV6, icmp_types=((128, 128),)),
    ]
    (tmp_path / "flows").write_text(to_openflow(rules))
    switch.ofctl("add-flows", tmp_path / "flows")
    rows = decoded(write_capture(tmp_path / "a.pcap", frames[:500]))
    expected = sum(matches(rule, rows) for rule in rules) > 0
    whole = [number for number, row in enumerate(rows) if row["fragment"] == UNFRAGMENTED]
    picked = [number for number in whole if "cookie 0xf10d" in switch.trace(frames[number])]
    assert picked == [number for number in whole if expected[number]] != []
