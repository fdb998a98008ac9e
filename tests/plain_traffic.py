"""Plain, regular traffic as rows. It shares nothing with the simulator that the judge learned from."""

from ipaddress import ip_address, ip_network

import numpy as np

from floodline.detection.detector import Detector
from floodline.detection.scoring.judge import ModelJudge
from floodline.traffic.addresses import halves
from floodline.traffic.record import ACK, FIN, ICMP, ICMPV6, PSH, RECORD, SECOND, SYN, TCP, UDP, Batch

EPOCH = 1_700_000_000
OPAQUE = np.dtype((np.void, RECORD.itemsize))


class Net:
    """Makes traffic over one IP version. Hosts are numbered from the start of a test range."""

    def __init__(self, version=4):
        self.version, self.rng = version, np.random.default_rng(7)
        self.ours = ip_address("198.18.0.0" if version == 4 else "2001:db8::")
        self.theirs = ip_address("11.0.0.0" if version == 4 else "2a00:1::")
        self.icmp, self.echo_request = (ICMP, 8) if version == 4 else (ICMPV6, 128)
        self.ip_header = 20 if version == 4 else 40

    def prefix(self, host, host_bits=0):
        return ip_network((self.ours + host, self.ours.max_prefixlen - host_bits))

    def times(self, pps, start, end):
        return np.sort(self.rng.uniform(start, end, round(pps * (end - start))))

    def any_of(self, count, times, first=0):
        return first + self.rng.integers(count, size=len(times))

    def ports(self, times):
        return self.rng.integers(32768, 61000, len(times))

    def inbound(self, times, peer, host, protocol, ports, payload=0, flags=0, options=0, **fields):
        rows = np.zeros(len(times), RECORD)
        rows["time"] = EPOCH * SECOND + (np.asarray(times) * SECOND).astype(np.int64)
        for end, base, number in (
            ("source", self.theirs, np.asarray(peer) * 257),
            ("destination", self.ours, host),
        ):
            rows[f"{end}_high"], low = halves(base)
            rows[f"{end}_low"] = np.uint64(low) + np.asarray(number).astype(np.uint64)
        rows["source_port"], rows["destination_port"] = ports
        rows["protocol"], rows["tcp_flags"], rows["payload_length"] = protocol, flags, payload
        rows["ip_length"] = self.ip_header + (20 + options if protocol == TCP else 8) + np.asarray(payload)
        rows["packets"], rows["known"], rows["ttl"], rows["window"] = 1, 15, 64, 64240 * (protocol == TCP)
        for name, value in fields.items():
            rows[name] = value
        return rows

    def outbound(self, times, peer, host, protocol, ports, *arguments, **fields):
        """`ports` are the peer's and ours, as for `inbound`."""
        rows = self.inbound(times, peer, host, protocol, ports, *arguments, **fields)
        for part in "high", "low", "port":
            source, destination = f"source_{part}", f"destination_{part}"
            rows[source], rows[destination] = rows[destination].copy(), rows[source].copy()
        return rows

    def visits(self, rate, start, end, host, clients=200_000):
        """Whole web connections with one request each."""
        times = self.times(rate, start, end)
        ends = self.any_of(clients, times), host, TCP, (self.ports(times), 443)
        return join(
            self.inbound(times, *ends, 0, SYN, 20),
            self.outbound(times + 0.001, *ends, 0, SYN | ACK, 20),
            self.inbound(times + 0.03, *ends, 0, ACK),
            self.inbound(times + 0.031, *ends, 400, PSH | ACK),
            self.outbound(times + 0.035, *ends, 1400, PSH | ACK),
            self.inbound(times + 0.065, *ends, 0, FIN | ACK),
            self.outbound(times + 0.066, *ends, 0, FIN | ACK),
        )

    def streams(self, pps, start, end, host, flows=4, protocol=TCP, port=443, payload=1440, answer_every=2):
        times = self.times(pps, start, end)
        peer, flags = self.any_of(flows, times), ACK * (protocol == TCP)
        answered = slice(None, None, answer_every)
        back = peer[answered], host, protocol, (port, 20_000 + peer[answered])
        return join(
            self.inbound(times, peer, host, protocol, (port, 20_000 + peer), payload, flags),
            self.outbound(times[answered] + 1e-4, *back, 40 * (protocol == UDP), flags),
        )

    def queries(self, pps, start, end, host, port, clients=50_000, client_port=None):
        times = self.times(pps, start, end)
        ends = self.any_of(clients, times), host, UDP, (client_port or self.ports(times), port)
        return join(
            self.inbound(times, *ends, 48), self.outbound(times + 5e-4, *ends, 48 if port == 123 else 120)
        )

    def lookups(self, pps, start, end, host):
        times = self.times(pps, start, end)
        ends = self.any_of(20, times), host, UDP, (53, self.ports(times))
        return join(
            self.outbound(times, *ends, 40), self.inbound(times + 0.02, *ends, self.any_of(200, times, 60))
        )

    def syn_flood(self, pps, start, end, host, sources=4_000_000):
        times = self.times(pps, start, end)
        host = host(times) if callable(host) else host
        return self.inbound(times, self.any_of(sources, times), host, TCP, (self.ports(times), 443), 0, SYN)

    def udp_flood(self, pps, start, end, host, sources=5000, source_port=None, payload=512):
        times = self.times(pps, start, end)
        host = host(times) if callable(host) else host
        ports = source_port or self.ports(times), self.ports(times)
        return self.inbound(times, self.any_of(sources, times), host, UDP, ports, payload)


def join(*parts):
    rows = np.concatenate([part.view(OPAQUE) for part in parts])
    return rows.take(rows.view(RECORD)["time"].argsort(kind="stable")).view(RECORD)


def batches(rows, size=16384):
    return (
        Batch(rows[first : first + size], np.frombuffer(b"", np.uint8)) for first in range(0, len(rows), size)
    )


def detect_in(rows, size=16384, **settings):
    detector = Detector(ModelJudge(), **settings)
    return [each for batch in batches(rows, size) for each in detector.feed(batch)] + detector.finish()


def verdicts(incidents):
    return [(each.target, {vector.name for vector in each.vectors}) for each in incidents]


def seconds_of(moment):
    return moment.timestamp() - EPOCH
