"""Packets and capture files, byte by byte, and the reader's results as plain values."""

from ipaddress import ip_address
from struct import pack

from floodline.traffic.captures import read_captures
from floodline.traffic.record import GRE, RECORD, SYN, TCP, UDP, InputSummary

SENDER, TARGET = "198.51.100.7", "192.0.2.10"
SENDER6, TARGET6 = "2001:db8:ffff::7", "fd00::8000:0:0:10"


def ipv4(protocol, body, *, to=TARGET, fragment=0, length=None, options=b""):
    header = 20 + len(options)
    length = header + len(body) if length is None else length
    fields = pack(">BxHHHBBH", 0x40 | header // 4, length, 1, fragment, 61, protocol, 0)
    return fields + ip_address(SENDER).packed + ip_address(to).packed + options + body


def ipv6(protocol, body, *, length=None):
    fields = pack(">IHBB", 6 << 28, len(body) if length is None else length, protocol, 59)
    return fields + ip_address(SENDER6).packed + ip_address(TARGET6).packed + body


def tcp(payload=b"", *, words=5):
    header = pack(">HHIIBBHI", 40000, 80, 1, 0, words << 4, SYN, 1024, 0)
    return header + bytes(max(words - 5, 0) * 4) + payload


def udp(payload=b"", *, port=53, source_port=40001):
    return pack(">HHHH", source_port, port, 8 + len(payload), 0) + payload


def icmp(icmp_type, body=b"", *, code=0):
    return pack(">BBHHH", icmp_type, code, 0, 777, 1) + body


def ethernet(body, ether_type=None):
    return bytes(range(2, 14)) + pack(">H", ether_type or (0x86DD if body[0] >> 4 == 6 else 0x0800)) + body


def gre(ether_type, body, flags=0):
    return ipv4(GRE, pack(">HH", flags, ether_type) + bytes(4 * flags.bit_count()) + body, to="203.0.113.1")


def in_udp(port, body):
    return ipv4(UDP, udp(body, port=port), to="203.0.113.1")


def nflog(attributes, family=2, order="<"):
    fields = [
        pack(order + "HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)
        for kind, value in attributes
    ]
    return bytes([family, 0, 0, 0]) + b"".join(fields)


def pflog(interface=b"em0", direction=1, length=61):
    header = bytes([length, 2, 0, 0]) + interface.ljust(56, b"\0") + bytes([direction])
    return header.ljust(length + -length % 4, b"\0")


def cooked(packet_type=0, device=1, sender=b"sender"):
    return pack(">HHH8sH", packet_type, device, 6, sender, 0x0800)


def cooked_v2(packet_type=0, device=1, sender=b"sender", interface=2):
    return pack(">H2xIHBB8s", 0x0800, interface, device, packet_type, 6, sender)


SYN_PACKET = ipv4(TCP, tcp())
SYN_FRAME = ethernet(SYN_PACKET) + bytes(6)
ARP_FRAME = ethernet(bytes(28), 0x0806)

TUNNELS = {
    "4in4": lambda packet: ipv4(4, packet),
    "in-ipv6": lambda packet: ipv6(4, packet),
    "gre": lambda packet: gre(0x0800, packet),
    "gre-options": lambda packet: gre(0x0800, packet, 0xB000),
    "gre-ethernet": lambda packet: gre(0x6558, ethernet(b"\0\5\x08\0" + packet, 0x8100)),
    "erspan-1": lambda packet: gre(0x88BE, ethernet(packet)),
    "erspan-2": lambda packet: gre(0x88BE, b"\x10" + bytes(7) + ethernet(packet), 0x1000),
    "erspan-3": lambda packet: gre(0x22EB, b"\x20" + bytes(10) + b"\1" + bytes(8) + ethernet(packet)),
    "erspan-3-ip": lambda packet: gre(0x22EB, b"\x20" + bytes(9) + b"\x08\0" + packet),
    "vxlan": lambda packet: in_udp(4789, b"\x08" + bytes(7) + ethernet(packet)),
    "geneve": lambda packet: in_udp(6081, b"\1\0\x65\x58" + bytes(8) + ethernet(packet)),
    "gtp-u": lambda packet: in_udp(2152, b"\x30\xff" + bytes(6) + packet),
    "gtp-u-extended": lambda packet: in_udp(2152, b"\x34\xff" + bytes(9) + b"\x85\1\0\0\0" + packet),
    "tzsp": lambda packet: in_udp(37008, b"\1\0\0\1\1" + ethernet(packet)),
    "tzsp-tags": lambda packet: in_udp(37008, b"\1\0\0\1\0\x29\2\1\1\1" + ethernet(packet)),
    "mpls-in-udp": lambda packet: in_udp(6635, b"\0\1\1\x40" + packet),
}


def pcap_record(frame, time=0, *, wire=None, order="<"):
    return pack(order + "4I", *divmod(time, 10**6), len(frame), wire or len(frame)) + frame


def pcap(frames, times=None, *, link=1, order="<"):
    """Times are in microseconds."""
    records = zip(frames, times or range(len(frames)), strict=True)
    header = pack(order + "IHH8xII", 0xA1B2C3D4, 2, 4, 262144, link)
    return header + b"".join(pcap_record(frame, time, order=order) for frame, time in records)


def block(block_type, body, order="<"):
    body += bytes(-len(body) % 4)
    return pack(order + "II", block_type, len(body) + 12) + body + pack(order + "I", len(body) + 12)


def section(order="<"):
    return block(0x0A0D0D0A, pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1), order)


def interface(resolution=6, offset=0, order="<"):
    return block(1, pack(order + "H2xI HHB3x HHq", 1, 0, 9, 1, resolution, 14, 8, offset), order)


def packet_block(frame, ticks=0, number=0, order="<"):
    return block(
        6, pack(order + "5I", number, *divmod(ticks, 1 << 32), len(frame), len(frame)) + frame, order
    )


def pcapng(frames, order="<"):
    blocks = [packet_block(frame, ticks, order=order) for ticks, frame in enumerate(frames)]
    return section(order) + interface(order=order) + b"".join(blocks)


def plain_rows(batch):
    """Rows as dictionaries, each with its packet's bytes in place of their offset."""
    assert not batch.data.flags.writeable
    rows = [dict(zip(RECORD.names, values, strict=True)) for values in batch.rows.tolist()]
    for row in rows:
        row["packet"] = batch.data[row.pop("offset") :][: row["captured"]].tobytes()
    return rows


def read(*inputs, **options):
    summary = InputSummary()
    return [row for batch in read_captures(inputs, summary, **options) for row in plain_rows(batch)], summary


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path
