"""The matcher and real tcpdump must pick the same packets."""

import random
import struct
import subprocess
from dataclasses import replace
from ipaddress import ip_address, ip_network

import numpy as np
import pytest

from floodline.rules.bpf import covered, to_bpf, wrappings_in
from floodline.rules.match import matches
from floodline.rules.rule import Rule
from floodline.traffic.captures import read_captures
from floodline.traffic.record import (
    ACK,
    FIN,
    GRE,
    ICMP,
    ICMPV6,
    IPV6_EXTENDED,
    MPLS_LABEL,
    PPPOE_SESSION,
    SECOND,
    SYN,
    TCP,
    UDP,
    VLAN_TAG,
    InputSummary,
)
from tests.needs import program
from tests.traffic import craft

ETHERNET, LOOPBACK, RAW, COOKED, COOKED_V2 = 1, 0, 101, 113, 276
WRAPPINGS = (
    0,
    1,
    2,
    3,
    MPLS_LABEL,
    2 * MPLS_LABEL,
    VLAN_TAG + MPLS_LABEL,
    PPPOE_SESSION,
    VLAN_TAG + PPPOE_SESSION,
)
HOSTS = {
    4: ["192.0.2.10", "192.0.2.11", "192.0.2.200", "198.51.100.7"],
    6: ["2001:db8::a", "2001:db8::b", "2001:db8::1:0:0:c8", "2001:db8:7::7"],
}
PROTOCOLS = {4: [TCP, UDP, ICMP, GRE], 6: [TCP, UDP, ICMPV6, GRE]}
PORTS, WINDOWS, ICMP_TYPES, TTLS = [0, 53, 161, 65535], [0, 512, 65535], [0, 8, 128], [1, 64, 255]
LENGTHS, FLAGS = [80, 96, 468], [0, SYN, SYN | ACK, ACK, FIN | ACK, 0xC2, 0xFF]
TARGET = ip_network("192.0.2.10")
SNMP = Rule(destination=TARGET, protocol=UDP, source_ports=((161, 161),))


def random_packet(rng, version):
    """Later fragments start with bytes that look like a transport header, to tempt a careless filter."""
    protocol, length, ttl = rng.choice(PROTOCOLS[version]), rng.choice(LENGTHS), rng.choice(TTLS)
    addresses = b"".join(ip_address(rng.choice(HOSTS[version])).packed for _ in range(2))
    offset, more = rng.choice([(0, 0), (0, 0), (0, 1), (185, 1), (185, 0)])
    if protocol in (ICMP, ICMPV6):
        transport = bytes([rng.choice(ICMP_TYPES)])
    else:
        fields = *rng.choices(PORTS, k=2), 0x50, rng.choice(FLAGS), rng.choice(WINDOWS)
        transport = struct.pack("!HH8xBBH", *fields)
    if version == 4:
        options, fragment = bytes(rng.choice([0, 4])), more << 13 | offset or rng.choice([0, 0x4000])
        header = struct.pack("!BxH2xHBB2x", 0x45 + len(options) // 4, length, fragment, ttl, protocol)
    else:
        options = struct.pack("!BxH4x", protocol, offset << 3 | more) if offset or more else b""
        header = struct.pack("!B3xHBB", 0x60, length - 40, 44 if options else protocol, ttl)
    return (header + addresses + options + transport).ljust(length, b"\0")


def extended_packet(rng):
    """IPv6 with up to three extension headers, in any order."""
    packet = random_packet(rng, 6)
    kind, rest = packet[6], packet[40:]
    count = rng.choice([0, 1, 1, 2, 3 - (kind == 44)])

    def with_options(kind, rest):
        words = rng.choice([0, 0, 1, 3])
        return rng.choice([43, 60]), bytes([kind, words]).ljust(8 + 8 * words, b"\0") + rest

    if count and kind == 44 and not int.from_bytes(rest[2:4]) >> 3 and rng.random() < 0.3:
        inner, behind = with_options(rest[0], rest[8:])
        rest, count = bytes([inner]) + rest[1:8] + behind, count - 1
    for _ in range(count):
        kind, rest = with_options(kind, rest)
    kind = rng.choice([0, kind]) if count else kind
    return packet[:4] + struct.pack("!HB", len(rest), kind) + packet[7:40] + rest


def framed(packet, link, wrapping):
    ipv4 = packet[0] >> 4 == 4
    kind = b"\x08\x00" if ipv4 else b"\x86\xdd"
    if link != ETHERNET:
        family = struct.pack("<I", 2 if ipv4 else 30)
        return {RAW: b"", LOOPBACK: family, COOKED: bytes(14) + kind, COOKED_V2: kind + bytes(18)}[
            link
        ] + packet
    if wrapping & PPPOE_SESSION:
        kind = struct.pack("!HBxHHH", 0x8864, 0x11, 1, len(packet) + 2, 0x21 if ipv4 else 0x57)
    elif labels := wrapping // MPLS_LABEL:
        kind = b"\x88\x47" + b"\x00\x10\x00\x40" * (labels - 1) + b"\x00\x10\x01\x40"
    return bytes(12) + b"\x81\x00\x00\x07" * (wrapping % MPLS_LABEL) + kind + packet


def write_capture(path, frames, link=ETHERNET):
    """Each frame's time, in seconds, is its number."""
    records = (struct.pack("<IIII", n, 0, len(frame), len(frame)) + frame for n, frame in enumerate(frames))
    path.write_bytes(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, link) + b"".join(records))
    return path


def random_rule(rng):
    version = rng.choice([4, 6])

    def network():
        host = ip_address(rng.choice(HOSTS[version]))
        return ip_network((host, host.max_prefixlen - rng.choice([0, 1, 8, 16 * version - 32])), strict=False)

    def ranges(values, applies=True):
        count = rng.choice([0, 0, 0, 1, 2]) if applies else 0
        return tuple(tuple(sorted(rng.choices(values, k=2))) for _ in range(count))

    protocol = rng.choice([None, TCP, UDP, *PROTOCOLS[version]])
    fragment = rng.choice([None, None, None, "none", "first", "later", "any"])
    seen = None if fragment == "later" else protocol
    examined, flags = rng.choice(FLAGS) if seen == TCP else 0, rng.choice(FLAGS)
    return Rule(
        destination=network(),
        sources=tuple(network() for _ in range(rng.choice([0, 0, 1, 2]))),
        protocol=protocol,
        source_ports=ranges(PORTS, seen in (TCP, UDP)),
        destination_ports=ranges(PORTS, seen in (TCP, UDP)),
        flags_set=examined & flags,
        flags_clear=examined & ~flags,
        windows=ranges(WINDOWS, seen == TCP),
        icmp_types=ranges(ICMP_TYPES, seen in (ICMP, ICMPV6)),
        lengths=ranges(LENGTHS),
        ttls=ranges(TTLS),
        fragment=fragment,
    )


def picked_by_tcpdump(capture, expression):
    command = [program("tcpdump"), "-r", "-", "-w", "-", expression]
    run = subprocess.run(command, input=capture.read_bytes(), capture_output=True)
    assert run.returncode == 0, (expression, run.stderr)
    numbers, at = [], 24
    while at < len(run.stdout):
        number, length = struct.unpack_from("=I4xI", run.stdout, at)
        numbers.append(number)
        at += 16 + length
    return numbers


def picked_by_matcher(rows, rules, wrappings=(0,)):
    matched = np.logical_or.reduce([matches(rule, rows) for rule in rules])
    return (rows["time"][matched & np.isin(rows["wrapping"], wrappings)] // SECOND).tolist()


def decoded(capture):
    return np.concatenate([batch.rows.copy() for batch in read_captures([capture], InputSummary())])


@pytest.mark.parametrize(
    ("link", "wrappings"),
    [
        *((link, (0,)) for link in (LOOPBACK, RAW, COOKED, COOKED_V2)),
        *((ETHERNET, (wrapping,)) for wrapping in WRAPPINGS),
        *(
            (ETHERNET, mixed)
            for mixed in [(0, 1, 2), (1, 3), (0, 1, VLAN_TAG + MPLS_LABEL), (0, PPPOE_SESSION)]
        ),
    ],
    ids=str,
)
def test_tcpdump_picks_what_the_matcher_picks(tmp_path, link, wrappings):
    rng = random.Random(f"{link} {wrappings}")
    frames = [
        framed(random_packet(rng, rng.choice([4, 6])), link, rng.choice(rng.choice([wrappings, WRAPPINGS])))
        for _ in range(3000)
    ]
    capture = write_capture(tmp_path / "random.pcap", frames, link)
    rows, selective = decoded(capture), 0
    for _ in range(20):
        rules = [random_rule(rng) for _ in range(rng.choice([1, 1, 2, 8]))]
        expression, expected = to_bpf(rules, wrappings), picked_by_matcher(rows, rules, wrappings)
        assert picked_by_tcpdump(capture, expression) == expected, expression
        assert wrappings_in(expression) == list(wrappings)
        selective += bool(expected)
    assert selective >= 15


@pytest.mark.parametrize("tags", [0, VLAN_TAG])
def test_tcpdump_steps_over_ipv6_extension_headers(tmp_path, tags):
    rng = random.Random(tags)
    packets = [*(extended_packet(rng) for _ in range(3000)), *(random_packet(rng, 4) for _ in range(500))]
    capture = write_capture(tmp_path / "a.pcap", [framed(packet, ETHERNET, tags) for packet in packets])
    rows, wrappings, selective = decoded(capture), covered([tags | IPV6_EXTENDED]), 0
    assert wrappings == sorted(set(rows["wrapping"]))
    for _ in range(40):
        rules = [random_rule(rng) for _ in range(rng.choice([1, 1, 2, 4]))]
        expected = picked_by_matcher(rows, rules, wrappings)
        assert picked_by_tcpdump(capture, to_bpf(rules, wrappings)) == expected, rules
        selective += bool(picked_by_matcher(rows, rules, wrappings[1:]))
    assert selective >= 15
    assert (
        wrappings_in(to_bpf([replace(SNMP, destination=ip_network("2001:db8::a"))], wrappings)) == wrappings
    )


def test_a_long_chain_of_extension_headers_does_not_escape_a_filter(tmp_path):
    chains = [(b"\x3c" + bytes(7)) * count + b"\x11" + bytes(7) for count in (3, 12)]
    packets = [craft.ipv6(60, chain + craft.udp(source_port=161)) for chain in chains]
    rule = replace(SNMP, destination=ip_network(craft.TARGET6), fragment="none")
    capture = write_capture(tmp_path / "a.pcap", packets, RAW)
    assert picked_by_tcpdump(capture, to_bpf([rule], [IPV6_EXTENDED])) == [0, 1]


def test_rules_that_share_an_ipv6_source_survive_the_optimiser(tmp_path):
    rng = random.Random(0)
    capture = write_capture(tmp_path / "ipv6.pcap", [random_packet(rng, 6) for _ in range(300)], RAW)
    rule = Rule(destination=ip_network("2001:db8::b"), sources=(ip_network("2001:db8:7::/120"),))
    rules = [replace(rule, protocol=GRE), replace(rule, protocol=UDP)]
    assert picked_by_tcpdump(capture, to_bpf(rules)) == picked_by_matcher(decoded(capture), rules) != []


def test_a_cut_header_does_not_hide_a_packet_from_a_shallower_rule(tmp_path):
    addresses = ip_address("198.51.100.7").packed + TARGET.network_address.packed
    tiny_fragment = struct.pack("!BxH2xHBB2x", 0x45, 28, 0x2000, 64, TCP) + addresses + bytes(8)
    capture = write_capture(tmp_path / "tiny.pcap", [tiny_fragment], RAW)
    rules = [
        Rule(destination=TARGET, protocol=TCP, flags_clear=ACK),
        Rule(destination=TARGET, fragment="any"),
    ]
    assert picked_by_matcher(decoded(capture), rules[:1]) == []
    assert picked_by_tcpdump(capture, to_bpf(rules)) == picked_by_matcher(decoded(capture), rules) == [0]


def test_no_rules_match_nothing_and_an_address_does_not_match_arp(tmp_path):
    arp = bytes(12) + bytes.fromhex("0806 0001 0800 0604 0001") + bytes(16) + TARGET.network_address.packed
    capture = write_capture(tmp_path / "arp.pcap", [arp])
    assert picked_by_tcpdump(capture, "dst host 192.0.2.10") == [0]
    assert picked_by_tcpdump(capture, to_bpf([Rule(destination=TARGET)])) == []
    assert picked_by_tcpdump(capture, to_bpf([])) == []


def test_what_rules_share_is_said_once():
    assert to_bpf([SNMP, SNMP]) == "dst host 192.0.2.10 and udp src port 161"
    assert (
        to_bpf([SNMP, Rule(destination=TARGET, protocol=ICMP)])
        == "dst host 192.0.2.10 and (icmp or udp src port 161)"
    )
    assert (
        to_bpf([SNMP, replace(SNMP, destination=ip_network("2001:db8::/64"), fragment="none")])
        == "(dst host 192.0.2.10 or dst net 2001:db8::/64) and udp src port 161"
    )


def test_of_wrappings_that_do_not_nest_the_most_are_covered():
    assert covered({0, MPLS_LABEL, VLAN_TAG, 2 * VLAN_TAG}) == [0, VLAN_TAG, 2 * VLAN_TAG]


def test_a_port_without_its_protocol_is_refused():
    with pytest.raises(ValueError, match="need their protocol"):
        to_bpf([replace(SNMP, protocol=None)])
