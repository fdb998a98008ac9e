"""The frame decoder again, plain and slow: slices instead of offsets, and exceptions instead of codes."""

from floodline.traffic import record
from floodline.traffic.record import FIRST_FRAGMENT, GRE, ICMP, ICMPV6, LATER_FRAGMENT, TCP, UDP

IP, ETHERNET, PPP, MPLS = 0x0800, 0x6558, 0x880B, 0x8847
ERSPAN, ERSPAN_III = 0x88BE, 0x22EB


class NoRowError(Exception):
    pass


def number(data, at, size=1):
    return int.from_bytes(data[at : at + size]) if at + size <= len(data) else 0


def rows_of(frame, wire_length, link):
    """A frame's rows, without their time and their `link`."""
    size, ether_type = (
        nflog_header(frame)
        if link == 239
        else {
            0: (4, IP),
            1: (14, number(frame, 12, 2)),
            9: (0, PPP),
            101: (0, IP),
            104: (4, number(frame, 2, 2)),
            113: (16, number(frame, 14, 2)),
            117: (-(-number(frame, 0) // 4) * 4, IP),
            276: (20, number(frame, 0, 2)),
        }[link]
    )
    start, wrapping = untag(frame, size, ether_type)
    rows = [decode(frame[start:], wire_length - start)]
    while len(rows) <= 4:
        try:
            rows.append(contents(rows[-1]))
        except NoRowError:
            break
    for depth, row in enumerate(rows):
        kind = record.PACKET if depth == len(rows) - 1 else record.CARRIER
        row.update(
            kind=kind, tunnel_depth=depth, wrapping=wrapping + 128 * is_extended(row["packet"]), packets=1
        )
    return rows[::-1]


def is_extended(packet):
    chain = [packet[6], *packet[40:41]] if packet[0] // 16 == 6 else [None]
    return chain[-1 if chain[0] == 44 else 0] in (0, 43, 44, 60)


def nflog_header(frame):
    order, at, starts = "little" if number(frame, 6) else "big", 4, {}
    for _ in range(32):
        size, kind = (int.from_bytes(number(frame, at + step, 2).to_bytes(2), order) for step in (0, 2))
        if size < 4:
            break
        starts.setdefault(kind, at + 4)
        at += -(-size // 4) * 4
    if 9 not in starts:
        raise NoRowError("cut-short" if size < 4 else "too-many-tags")
    return starts[9], IP if frame[0] in (2, 10) else number(frame, starts.get(1, len(frame)), 2)


def untag(data, at, ether_type):
    seen = []
    while ether_type not in (IP, 0x86DD):
        if at > len(data):
            raise NoRowError("cut-short")
        if len(seen) == 32:
            raise NoRowError("too-many-tags")
        if ether_type in (0x8100, 0x88A8, 0x9100):
            layer, size, ether_type = "vlan", 4, number(data, at + 2, 2)
        elif ether_type == ETHERNET:
            layer, size, ether_type = "ethernet", 14, number(data, at + 12, 2)
        elif ether_type in (MPLS, 0x8848):
            layer, size = "mpls", 4
            if number(data, at, 4) & 0x100:
                size, ether_type = {0: (8, ETHERNET), 4: (4, IP), 6: (4, IP)}.get(
                    number(data, at + 4) // 16, (4, None)
                )
        elif ether_type == 0x8864:
            layer, size, ether_type = "pppoe", 6, PPP
        elif ether_type == PPP:
            at += 2 * data.startswith(b"\xff\3", at)
            layer, size = "ppp", 1 if number(data, at) % 2 else 2
            ether_type = {0x21: IP, 0x57: IP, 0x281: MPLS}.get(number(data, at, size))
        else:
            raise NoRowError("not-ip")
        seen.append(layer)
        at += size
    return at, min(seen.count("vlan"), 7) + 8 * min(seen.count("mpls"), 7) + 64 * ("pppoe" in seen)


def network_header(packet):
    """Its size, the protocol after it, and the kind of fragment."""
    if packet[0] // 16 == 4:
        more, offset = divmod(number(packet, 6, 2) % 0x4000, 0x2000)
        return packet[0] % 16 * 4, number(packet, 9), LATER_FRAGMENT if offset else more
    size, protocol, fragment = 40, number(packet, 6), 0
    for _ in range(16):
        header = packet[size : size + 8]
        if protocol not in (0, 43, 44, 60) or len(header) < 8:
            break
        if protocol == 44 and number(header, 2, 2) >= 8:
            return size + 8, header[0], LATER_FRAGMENT
        fragment |= protocol == 44 and header[3] % 2
        size, protocol = size + (8 if protocol == 44 else 8 + 8 * header[1]), header[0]
    return size, protocol, fragment


def decode(packet, wire_length):
    version = number(packet, 0) // 16
    if len(packet) < (40 if version == 6 else 20):
        raise NoRowError("cut-short")
    if version == 6:
        length = 40 + number(packet, 4, 2) if number(packet, 4, 2) or wire_length <= 50 else wire_length
        ttl, source, destination = packet[7], packet[8:24], packet[24:40]
    else:
        length = number(packet, 2, 2) or wire_length
        ttl, source, destination = packet[8], b"\xff\xff" + packet[12:16], b"\xff\xff" + packet[16:20]
        if version != 4 or not 20 <= packet[0] % 16 * 4 <= length:
            raise NoRowError("bad-ip-header")
    packet = packet[:length]
    size, protocol, fragment = network_header(packet)
    row = dict.fromkeys(set(record.RECORD.names) - {"time", "offset", "link"}, 0)
    row.update(packet=packet, captured=len(packet), ip_length=length, ttl=ttl)
    row.update(protocol=protocol, fragment=fragment, known=record.KNOWN_TTL)
    row["source_high"], row["source_low"] = divmod(int.from_bytes(source), 1 << 64)
    row["destination_high"], row["destination_low"] = divmod(int.from_bytes(destination), 1 << 64)
    header = 0 if fragment == LATER_FRAGMENT else transport(packet[size:], protocol, row)
    if header is not None:
        row["known"] |= record.KNOWN_PAYLOAD_LENGTH
        row["payload_start"] = min(size + header, length)
        row["payload_length"] = length - row["payload_start"]
    return row


def transport(segment, protocol, row):
    if protocol not in (TCP, UDP, ICMP, ICMPV6):
        return 0
    if len(segment) >= 4:
        row["known"] |= record.KNOWN_PORTS
        row["source_port"], row["destination_port"] = ports(segment, protocol)
        if protocol in (ICMP, ICMPV6):
            row["icmp_type"], row["icmp_code"] = segment[:2]
            quote(segment, protocol, row)
    if protocol != TCP:
        return 8
    if len(segment) < 16:
        return None
    row.update(tcp_flags=segment[13], window=number(segment, 14, 2), known=row["known"] | record.KNOWN_FLAGS)
    return max(segment[12] // 16, 5) * 4


def ports(segment, protocol):
    if protocol in (TCP, UDP):
        return divmod(number(segment, 0, 4), 65536)
    is_echo = (protocol, number(segment, 0)) in ((ICMP, 0), (ICMP, 8), (ICMPV6, 128), (ICMPV6, 129))
    return (number(segment, 4, 2) * is_echo,) * 2


def quote(message, protocol, row):
    errors, version = ((3, 4, 5, 11, 12), 4) if protocol == ICMP else ((1, 2, 3, 4), 6)
    if message[0] in errors and number(message, 8) // 16 == version:
        size, row["quoted_protocol"], fragment = network_header(message[8:])
        if size >= 20 and fragment != LATER_FRAGMENT:
            row["destination_port"], row["source_port"] = ports(message[8 + size :], row["quoted_protocol"])


def contents(carrier):
    if carrier["fragment"] == LATER_FRAGMENT:
        raise NoRowError
    body = carrier["packet"][carrier["payload_start"] :]
    partial = carrier["fragment"] == FIRST_FRAGMENT
    if carrier["protocol"] == GRE:
        size, ether_type = gre_header(body)
        partial |= number(body, 2, 2) in (ERSPAN, ERSPAN_III)
    elif carrier["protocol"] == UDP:
        size, ether_type = udp_tunnel_header(body, carrier["destination_port"])
        partial |= carrier["destination_port"] == 37008
    else:
        size, ether_type = 0, IP if carrier["protocol"] in (4, 41) else None
    start, _ = untag(body, size, ether_type)
    room = carrier["payload_length"] - start
    inner = decode(body[start:], room)
    if inner["ip_length"] > room and not partial:
        raise NoRowError
    return inner


def gre_header(body):
    bits, ether_type = f"{number(body, 0, 2):016b}", number(body, 2, 2)
    checksum, routing, key, sequence = map(int, bits[:4])
    version = int(bits[13:], 2)
    if routing or version > 1:
        raise NoRowError
    size = 4 * (1 + checksum + key + sequence + version * int(bits[8]))
    if ether_type == ERSPAN:
        return size + 8 * sequence, ETHERNET
    if ether_type == ERSPAN_III:
        bits = f"{number(body, size + 10, 2):016b}"
        return size + 12 + 8 * int(bits[15]), {0: ETHERNET, 2: IP}.get(int(bits[1:6], 2))
    return size, ether_type


def udp_tunnel_header(body, port):
    flags = number(body, 0)
    if port in (4789, 8472) and flags & 8:
        return 8, ETHERNET
    if port == 6081 and flags < 64:
        return 8 + 4 * flags, number(body, 2, 2)
    if port == 37008 and body[:4] in (b"\1\0\0\1", b"\1\1\0\1"):
        size = 4
        for _ in range(32):
            if number(body, size) == 1:
                return size + 1, ETHERNET
            size += 2 + number(body, size + 1) if number(body, size) else 1
    if port == 6635:
        return 0, MPLS
    if port == 2152 and flags // 16 == 3 and number(body, 1) == 255:
        size = 12 if flags % 8 else 8
        for _ in range(9):
            if not flags & 4 or not number(body, size - 1):
                return size, IP
            size += 4 * number(body, size)
    raise NoRowError
