"""NetFlow, IPFIX and sFlow datagrams, byte by byte, and a capture file of them."""

from ipaddress import ip_address
from struct import pack
from typing import NamedTuple

EXPORTER, COLLECTOR = "203.0.113.1", "203.0.113.9"
CLOCK = 1_700_000_000  # the exporter's, in seconds since the epoch
UPTIME = 100_000_000  # milliseconds
VARIABLE = 65535


class Flow(NamedTuple):
    source: str = "198.51.100.7"
    destination: str = "192.0.2.10"
    packets: int = 10
    bytes: int = 1000
    duration: float = 1  # seconds
    age: float = 0  # seconds from its last packet to the export
    protocol: int = 17
    source_port: int = 123
    destination_port: int = 40000
    tcp_flags: int = 0
    interface: int = 1


def _uptimes(flow, uptime):
    last = uptime - round(flow.age * 1000)
    return (last - round(flow.duration * 1000)) % 2**32, last % 2**32


def netflow5(flows, *, clock=CLOCK, uptime=UPTIME, sequence=0, sampling=0):
    """Up to 30 IPv4 flows. `sequence` counts the flows before them."""
    records = (
        ip_address(flow.source).packed
        + ip_address(flow.destination).packed
        + pack(">4xH2xIIII", flow.interface, flow.packets, flow.bytes, *_uptimes(flow, uptime))
        + pack(">HHxBB9x", flow.source_port, flow.destination_port, flow.tcp_flags, flow.protocol)
        for flow in flows
    )
    header = pack(">HHII4xI2xH", 5, len(flows), uptime % 2**32, int(clock), sequence, sampling)
    return header + b"".join(records)


def flow_set(number, body):
    return pack(">HH", number, 4 + len(body)) + body


def template(version, number, fields, *, scopes=0):
    """A set with one template. A field is (element, size), or (element, size, enterprise)."""
    body = b"".join(
        pack(">HHI", element | 0x8000, size, *enterprise) if enterprise else pack(">HH", element, size)
        for element, size, *enterprise in fields
    )
    if not scopes:
        return flow_set(0 if version == 9 else 2, pack(">HH", number, len(fields)) + body)
    if version == 9:
        return flow_set(1, pack(">HHH", number, 4 * scopes, 4 * (len(fields) - scopes)) + body + bytes(2))
    return flow_set(3, pack(">HHH", number, len(fields), scopes) + body)


def _value(value, size):
    if size == VARIABLE:
        return (bytes([len(value)]) if len(value) < 255 else pack(">BH", 255, len(value))) + value
    return ip_address(value).packed if isinstance(value, str) else value.to_bytes(size)


def data(number, fields, records):
    """A set of records. A value is a number, an address, or bytes for a field of variable length."""
    values = (
        _value(value, field[1]) for record in records for field, value in zip(fields, record, strict=True)
    )
    return flow_set(number, b"".join(values))


def message(version, sets, *, clock=CLOCK, uptime=UPTIME, sequence=0, domain=0, count=None):
    """A NetFlow v9 or IPFIX (version 10) datagram."""
    body = b"".join(sets)
    if version == 9:
        return pack(">HHIIII", 9, count or len(sets), uptime % 2**32, int(clock), sequence, domain) + body
    return pack(">HHIII", 10, 16 + len(body), int(clock), sequence, domain) + body


def sampling_options(version, rate, *, sampler=None):
    """The two sets that state a rate, for the whole exporter or for one sampler."""
    if version == 9:
        fields, record = [(1, 4), (34, 4)], [0, rate]
    else:
        fields, record = [(149, 4), (305, 4), (306, 4)], [0, 1, rate - 1]
    if sampler is not None:
        fields, record = [*fields, (48 if version == 9 else 302, 4)], [*record, sampler]
    return [template(version, 300, fields, scopes=1), data(300, fields, [record])]


def flow_message(
    version, flows, *, templates=True, sampling=None, extra=(), clock=CLOCK, uptime=UPTIME, **header
):
    """Flows of either IP version. `extra` is (element, size, value) of more fields for each.

    `sequence` counts the datagrams before this one in v9, and their records, options too, in IPFIX.
    """
    sets = sampling_options(version, sampling) if sampling else []
    count = len(sets) + len(flows)
    for number, addresses in ((256, [(8, 4), (12, 4)]), (257, [(27, 16), (28, 16)])):
        times = [(22, 4), (21, 4)] if version == 9 else [(152, 8), (153, 8)]
        fields = [*addresses, (2, 8), (1, 8), *times, (4, 1), (7, 2), (11, 2), (6, 1), (10, 4)]
        fields += [field[:2] for field in extra]
        records = []
        for flow in flows:
            if (":" in flow.source) == (number == 257):
                last = round((int(clock) - flow.age) * 1000)
                span = _uptimes(flow, uptime) if version == 9 else (last - round(flow.duration * 1000), last)
                records.append([*flow[:4], *span, *flow[6:], *(field[2] for field in extra)])
        sets += [template(version, number, fields)] * templates
        sets += [data(number, fields, records)] * bool(records)
        count += templates
    return message(version, sets, clock=clock, uptime=uptime, count=count, **header)


def netflow9(flows, **options):
    return flow_message(9, flows, **options)


def ipfix(flows, **options):
    return flow_message(10, flows, **options)


def tagged(tag, body):
    """An sFlow sample or record."""
    return pack(">II", tag, len(body)) + body


def raw_header(frame, *, length=None, protocol=1):
    """The start of a frame of `length` bytes. `protocol` is 1 for Ethernet, 11 for IPv4, 12 for IPv6."""
    head, checksum = frame[:128], 4 if protocol == 1 else 0
    fields = pack(">IIII", protocol, (length or len(frame)) + checksum, checksum, len(head))
    return tagged(1, fields + head + bytes(-len(head) % 4))


def ip_data(flow):
    """One packet of the flow, as fields."""
    addresses = ip_address(flow.source).packed + ip_address(flow.destination).packed
    ports = pack(">IIII", flow.source_port, flow.destination_port, flow.tcp_flags, 0)
    head = pack(">II", flow.bytes // flow.packets, flow.protocol)
    return tagged(3 if len(addresses) == 8 else 4, head + addresses + ports)


def flow_sample(
    records, *, rate=1000, interface=1, output=2, source=None, expanded=False, sequence=0, pool=0, drops=0
):
    source = interface if source is None else source
    if expanded:
        head = pack(">11I", sequence, 0, source, rate, pool, drops, 0, interface, 0, output, len(records))
    else:
        head = pack(">8I", sequence, source, rate, pool, drops, interface, output, len(records))
    return tagged(3 if expanded else 1, head + b"".join(records))


def sflow(samples, *, agent=EXPORTER, sequence=0, uptime=UPTIME):
    address = ip_address(agent).packed
    head = pack(">II", 5, 1 if len(address) == 4 else 2) + address
    return head + pack(">IIII", 0, sequence, uptime, len(samples)) + b"".join(samples)


def sflow_frames(frames, *, rate=1000, interface=1, **header):
    """A sample of each Ethernet frame."""
    return sflow(
        [flow_sample([raw_header(each)], rate=rate, interface=interface) for each in frames], **header
    )


def pcap(datagrams, *, port=2055):
    """A capture of (seconds since the epoch, exporter's address, datagram)."""
    parts = [pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 262144, 101)]
    for seconds, exporter, datagram in datagrams:
        udp = pack(">HHH2x", 50000, port, 8 + len(datagram)) + datagram
        if ":" in exporter:
            head, collector = pack(">IHBB", 6 << 28, len(udp), 17, 64), "2001:db8::9"
        else:
            head, collector = pack(">BxH4xBB2x", 0x45, 20 + len(udp), 64, 17), COLLECTOR
        packet = head + ip_address(exporter).packed + ip_address(collector).packed + udp
        parts += [pack("<IIII", *divmod(round(seconds * 1e6), 10**6), len(packet), len(packet)), packet]
    return b"".join(parts)
