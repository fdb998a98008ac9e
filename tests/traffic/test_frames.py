"""Frames to rows: stated cases, and the compiled decoder against its twin on mutated frames."""

import os
import random
import subprocess
import sys
from collections import Counter
from ipaddress import ip_address

import pytest

from floodline.errors import InputError
from floodline.traffic import record
from floodline.traffic.addresses import address_of
from floodline.traffic.record import CARRIER, ICMP, ICMPV6, PACKET, TCP, UDP
from tests.traffic import craft, twin
from tests.traffic.craft import SYN_FRAME, SYN_PACKET, TUNNELS, ethernet, icmp, ipv4, ipv6, tcp, udp

VLAN, LABEL, LAST_LABEL = b"\0\5\x81\0", b"\0\1\0\x40", b"\0\1\1\x40"
LINK_HEADERS = {
    0: b"\2\0\0\0",
    9: b"\xff\3\0\x21",
    101: b"",
    104: b"\x0f\0\x08\0",
    113: bytes(14) + b"\x08\0",
    276: b"\x08\0" + bytes(18),
}
WRAPPINGS = {
    "none": (0x0800, b"", 0),
    "qinq": (0x88A8, VLAN + b"\0\6\x08\0", 2 * record.VLAN_TAG),
    "nine-tags": (0x8100, VLAN * 8 + b"\0\6\x08\0", 7 * record.VLAN_TAG),
    "mpls": (0x8847, LABEL * 2 + LAST_LABEL, 3 * record.MPLS_LABEL),
    "pseudowire": (0x8847, LAST_LABEL + bytes(16) + b"\x08\0", record.MPLS_LABEL),
    "pppoe": (0x8100, b"\0\6\x88\x64\x11\0\0\1\0\x2a\0\x21", record.VLAN_TAG + record.PPPOE_SESSION),
}
PORTS = {"source_port": 40001, "destination_port": 53}
ANSWERED_PORTS = {"source_port": 53, "destination_port": 40001, "quoted_protocol": UDP}
NO_PORTS = {"source_port": 0, "destination_port": 0, "known": record.KNOWN_TTL | record.KNOWN_PAYLOAD_LENGTH}
PACKETS = {
    "syn": (SYN_PACKET, {"tcp_flags": record.SYN, "window": 1024, "ttl": 61, "known": 15}),
    "options": (
        ipv4(TCP, tcp(b"abc", words=8), options=bytes(4)),
        {"payload_start": 56, "payload_length": 3},
    ),
    "tiny-data-offset": (ipv4(TCP, tcp(b"abc", words=1)), {"destination_port": 80, "payload_length": 3}),
    "huge-data-offset": (ipv4(TCP, tcp(words=15)[:20]), {"payload_start": 40, "payload_length": 0}),
    "wrong-udp-length": (ipv4(UDP, udp(bytes(90))[:12]), {**PORTS, "payload_length": 4}),
    "port-zero": (ipv4(UDP, udp(port=0, source_port=0)), {"destination_port": 0, "known": 13}),
    "first-fragment": (ipv4(UDP, udp(), fragment=0x2000), {**PORTS, "fragment": record.FIRST_FRAGMENT}),
    "later-fragment": (ipv4(UDP, udp(), fragment=0x2001), {**NO_PORTS, "fragment": record.LATER_FRAGMENT}),
    "offloaded": (ipv4(TCP, tcp(bytes(100)), length=0), {"ip_length": 140, "payload_length": 100}),
    "offloaded-6": (ipv6(TCP, tcp(bytes(100)), length=0), {"ip_length": 160, "payload_length": 100}),
    "empty-padded-6": (ipv6(59, b"") + bytes(6), {"ip_length": 40, "captured": 40}),
    "extensions": (ipv6(0, b"\x3c" + bytes(7) + b"\x11\1" + bytes(14) + udp()), {**PORTS, "protocol": UDP}),
    "atomic-fragment": (ipv6(44, b"\x11" + bytes(7) + udp()), {**PORTS, "fragment": record.UNFRAGMENTED}),
    "first-fragment-6": (ipv6(44, b"\x11\0\0\1abcd" + udp()), {**PORTS, "fragment": record.FIRST_FRAGMENT}),
    "later-fragment-6": (ipv6(44, b"\x11\0\0\x08abcd" + udp()), {**NO_PORTS, "protocol": UDP}),
    "endless-extensions": (ipv6(60, (b"\x3c" + bytes(7)) * 40), {**NO_PORTS, "protocol": 60}),
    "echo": (ipv4(ICMP, icmp(8)), {"icmp_type": 8, "source_port": 777, "destination_port": 777}),
    "echo-6": (ipv6(ICMPV6, icmp(129)), {"icmp_type": 129, "source_port": 777, "destination_port": 777}),
    "error": (ipv4(ICMP, icmp(3, ipv4(UDP, udp()), code=3)), {**ANSWERED_PORTS, "icmp_code": 3}),
    "error-6": (ipv6(ICMPV6, icmp(1, ipv6(UDP, udp()))), ANSWERED_PORTS),
    "error-on-echo": (
        ipv4(ICMP, icmp(11, ipv4(ICMP, icmp(8)))),
        {"source_port": 777, "quoted_protocol": ICMP},
    ),
}


@pytest.fixture
def decode(tmp_path):
    return lambda *frames, link=1: craft.read(craft.saved(tmp_path / "a", craft.pcap(frames, link=link)))[0]


@pytest.mark.parametrize(("packet", "expected"), PACKETS.values(), ids=PACKETS)
def test_fields(decode, packet, expected):
    [row] = decode(ethernet(packet))
    assert {name: row[name] for name in expected} == expected


def test_addresses_of_both_families(decode):
    rows = decode(SYN_FRAME, ethernet(ipv6(TCP, tcp())))
    found = [
        address_of(row[f"{end}_high"], row[f"{end}_low"]) for row in rows for end in ("source", "destination")
    ]
    assert found == [*map(ip_address, (craft.SENDER, craft.TARGET, craft.SENDER6, craft.TARGET6))]


@pytest.mark.parametrize("link", LINK_HEADERS)
def test_every_link_type_gives_the_same_row(decode, link):
    assert decode(LINK_HEADERS[link] + SYN_PACKET, link=link) == decode(SYN_FRAME)


@pytest.mark.parametrize(("ether_type", "tags", "wrapping"), WRAPPINGS.values(), ids=WRAPPINGS)
def test_tags_change_only_the_wrapping(decode, ether_type, tags, wrapping):
    assert decode(ethernet(tags + SYN_PACKET, ether_type)) == [decode(SYN_FRAME)[0] | {"wrapping": wrapping}]


@pytest.mark.parametrize("wrap", TUNNELS.values(), ids=TUNNELS)
def test_a_tunnel_gives_the_packet_and_then_its_carrier(decode, wrap):
    inner, carrier = decode(ethernet(wrap(SYN_PACKET)))
    assert inner == decode(SYN_FRAME)[0] | {"tunnel_depth": 1}
    assert (carrier["kind"], carrier["tunnel_depth"], carrier["packet"]) == (CARRIER, 0, wrap(SYN_PACKET))


def test_tunnels_full_of_noise_stay_plain_packets(decode):
    noise = random.Random(1)
    rows = decode(*(ethernet(TUNNELS["gre"](noise.randbytes(100))) for _ in range(2000)))
    assert [(row["kind"], row["protocol"]) for row in rows] == [(PACKET, record.GRE)] * 2000


def test_only_a_mirror_may_hold_less_than_a_whole_packet(decode):
    start = ipv4(UDP, udp(bytes(900)))[:60]
    assert decode(ethernet(TUNNELS["erspan-2"](start)))[0]["ip_length"] == 928
    assert len(decode(ethernet(TUNNELS["gre"](start)))) == 1


def test_endless_nesting_is_opened_four_deep(decode):
    packet = SYN_PACKET
    for _ in range(2000):
        packet = TUNNELS["gre"](packet)
    found = [(row["tunnel_depth"], row["kind"]) for row in decode(ethernet(packet))]
    assert found == [(4, PACKET), (3, CARRIER), (2, CARRIER), (1, CARRIER), (0, CARRIER)]


def test_endless_tags_are_counted_as_such(decode):
    with pytest.raises(InputError, match="1 too-many-tags"):
        decode(ethernet(VLAN * 10_000, 0x8100))


@pytest.mark.parametrize(("snap", "known"), [(34, 4), (38, 5), (49, 5), (50, 15)])
def test_a_snap_length_leaves_what_is_known(decode, snap, known):
    [row] = decode(ethernet(ipv4(TCP, tcp(bytes(1000))))[:snap])
    assert (row["known"], row["ip_length"], row["captured"]) == (known, 1040, snap - 14)


def mutated_frame(chance, link):
    packet = chance.choice([*PACKETS.values()])[0]
    for _ in range(chance.choice((0, 0, 1, 1, 2, 6))):
        packet = chance.choice([*TUNNELS.values()])(packet)
    ether_type, tags, _ = chance.choice([*WRAPPINGS.values()])
    frame = bytearray(ethernet(tags + packet, ether_type) if link == 1 else LINK_HEADERS[link] + packet)
    for _ in range(chance.randrange(5)):
        at = chance.randrange(len(frame))
        frame[at] = chance.choice((0, 255, chance.randrange(256), frame[at] ^ 1 << chance.randrange(8)))
    return bytes(frame[: chance.choice((None, None, chance.randrange(len(frame))))]), len(frame)


@pytest.mark.parametrize("link", [1, *LINK_HEADERS])
def test_mutated_frames_decode_as_the_twin_does(tmp_path, link):
    chance = random.Random(link)
    frames = [mutated_frame(chance, link) for _ in range(12_000 if link == 1 else 1000)]
    expected, skipped = [], Counter()
    for time, (frame, wire) in enumerate(frames):
        try:
            expected += [row | {"time": 1000 * time} for row in twin.rows_of(frame, wire, link)]
        except twin.NoRowError as reason:
            skipped[str(reason)] += 1
    records = b"".join(craft.pcap_record(frame, time, wire=wire) for time, (frame, wire) in enumerate(frames))
    rows, summary = craft.read(craft.saved(tmp_path / "a", craft.pcap([], link=link) + records))
    for row, twin_row in zip(rows, expected, strict=True):
        assert row == twin_row
    assert (summary.frames, summary.records, summary.skipped) == (len(frames), len(rows), skipped)


@pytest.mark.parametrize("write", [craft.pcap, craft.pcapng])
def test_mutated_files_give_rows_or_an_input_error(tmp_path, write):
    chance, outcomes = random.Random(2), Counter()
    for _ in range(1000):
        content = bytearray(write([mutated_frame(chance, 1)[0] for _ in range(2)], order=chance.choice("<>")))
        for _ in range(chance.randrange(4)):
            content[chance.randrange(min(len(content), 110))] = chance.choice((0, 1, 2, 3, 12, 128, 255))
        try:
            rows, _ = craft.read(craft.saved(tmp_path / "a", content))
        except InputError:
            rows = []
        outcomes[bool(rows)] += 1
        assert all(len(row["packet"]) == row["captured"] and row["time"] >= 0 for row in rows)
    assert min(outcomes[True], outcomes[False]) > 100


def test_no_read_leaves_its_array():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "mutated"]
    run = subprocess.run(command, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
