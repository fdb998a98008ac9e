"""Link headers, wrappings and packets, with what each must decode to."""

from floodline.traffic import record
from floodline.traffic.record import ICMP, ICMPV6, TCP, UDP
from tests.traffic.craft import SYN_PACKET, TUNNELS, ethernet, icmp, ipv4, ipv6, nflog, pflog, tcp, udp

VLAN, LABEL, LAST_LABEL = b"\0\5\x81\0", b"\0\1\0\x40", b"\0\1\1\x40"
LINK_HEADERS = {
    0: b"\2\0\0\0",
    9: b"\xff\3\0\x21",
    101: b"",
    104: b"\x0f\0\x08\0",
    113: bytes(14) + b"\x08\0",
    117: pflog(),
    239: nflog([(1, b"\x08\0\0\0"), (10, b"drop\0"), (16, ethernet(b"", 0x0800))]) + b"\x2c\0\x09\0",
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


def sound_frame(chance, link):
    packet = chance.choice([*PACKETS.values()])[0]
    for _ in range(chance.choice((0, 0, 1, 1, 2, 6))):
        packet = chance.choice([*TUNNELS.values()])(packet)
    ether_type, tags, _ = chance.choice([*WRAPPINGS.values()])
    return ethernet(tags + packet, ether_type) if link == 1 else LINK_HEADERS[link] + packet
