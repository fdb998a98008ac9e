"""The matcher, real tcpdump and real nftables must pick the same packets."""

import json
import random
import struct

import numpy as np

from floodline.rules.bpf import to_bpf
from floodline.rules.nftables import BEFORE_REASSEMBLY, alternatives, block
from testbed.processes import wait_for
from testbed.replay import replay
from tests.rules.test_bpf import (
    ETHERNET,
    HOSTS,
    decoded,
    framed,
    picked_by_matcher,
    picked_by_tcpdump,
    random_packet,
    random_rule,
    write_capture,
)

PACKETS, RULES = 1500, 200
RECEIVER = "02:00:00:00:00:02"


def numbered_frame(rng, number):
    """One that a kernel takes in. Its Ethernet source address is its number."""
    packet = bytearray(random_packet(rng, rng.choice([4, 6])))
    if packet[0] >> 4 == 4:
        words = np.frombuffer(packet[: (packet[0] & 15) * 4], ">u2")
        struct.pack_into("!H", packet, 10, -int(words.sum()) % 0xFFFF)
    addresses = bytes.fromhex(RECEIVER.replace(":", "")) + struct.pack("!HI", 0x0600, number)
    return addresses + framed(bytes(packet), ETHERNET, 0)[len(addresses) :]


def test_nftables_picks_what_the_matcher_and_tcpdump_pick(lab, tmp_path):
    rng = random.Random(6)
    capture = write_capture(tmp_path / "random.pcap", [numbered_frame(rng, n) for n in range(PACKETS)])
    rules = [random_rule(rng) for _ in range(RULES)]
    sender, receiver = lab.link(lab.host("sender"), "eth0", lab.host("receiver"), "eth0")
    receiver.host.hold(*HOSTS[4], *HOSTS[6])
    receiver.host.ip(f"link set dev eth0 address {RECEIVER}")

    # Each rule notes the packets that it matches in a set, and counts them. Then all are dropped.
    sets, lines = [], [BEFORE_REASSEMBLY, f"ether daddr != {RECEIVER} drop"]
    for number, matches in enumerate([*map(alternatives, rules), [""]]):
        sets += block(f"set s{number}", [f"type ether_addr; size {PACKETS}; flags dynamic;"])
        lines += [f'{match} add @s{number} {{ ether saddr }} counter comment "{number}"' for match in matches]
    table = block("table inet picks", [*sets, *block("chain prerouting", [*lines, "drop"])])
    (tmp_path / "picks.nft").write_text("\n".join(table))
    receiver.host.run("nft", "-f", tmp_path / "picks.nft")
    assert replay(sender, capture, pps=5000).finish() == PACKETS
    last = f"list set inet picks s{RULES}"
    wait_for(lambda: receiver.host.run("nft", last).count("06:00:00:00:") == PACKETS, "every packet", 20)

    picked, counted = {}, [0] * (RULES + 1)
    for entry in json.loads(receiver.host.run("nft", "--json", "list ruleset"))["nftables"]:
        if found := entry.get("set"):
            picked[found["name"]] = sorted(
                int(each[6:].replace(":", ""), 16) for each in found.get("elem", ())
            )
        elif "comment" in (found := entry.get("rule", {})):
            counted[int(found["comment"])] += found["expr"][-1]["counter"]["packets"]
    rows = decoded(capture)
    for number, rule in enumerate(rules):
        expected = picked_by_matcher(rows, [rule])
        assert picked[f"s{number}"] == expected, alternatives(rule)
        assert counted[number] == len(expected), alternatives(rule)
        assert picked_by_tcpdump(capture, to_bpf([rule])) == expected, rule
    assert sum(map(bool, counted)) > RULES // 2
