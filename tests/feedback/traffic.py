"""A small site's traffic. The files in `tests/released` were made from it too."""

import numpy as np

from floodline.traffic.record import ACK, RST, SYN, TCP, UDP
from tests.plain_traffic import join


def everyday(net, start, end):
    return join(
        *(net.visits(40, start, end, host) for host in (1, 2, 3)),
        net.queries(300, start, end, 4, port=53),
        net.lookups(100, start, end, 5),
    )


def download(net, start, end, pps=20_000, payload=1200, host=1):
    """Its answers take another path."""
    rows = net.streams(pps, start, end, host, flows=1, protocol=UDP, payload=payload)
    return rows[rows["payload_length"] == payload]


def reboot(net, start, down, up, end, host=6, rate=300):
    """A web server is silent, then refuses for a moment. Its clients try again after 1, 3 and 7 s."""
    parts = [net.visits(rate, start, down, host), net.visits(rate, up, end, host)]
    times = net.times(rate, down, up)
    peers, ports = net.any_of(200_000, times), net.ports(times)
    for delay in 0, 1, 3, 7:
        again = times + delay
        for is_sent, send, flags, options in (
            (again < up, net.inbound, SYN, 20),
            ((again < up) & (again > up - 2), net.outbound, RST | ACK, 0),
        ):
            ends = peers[is_sent], host, TCP, (ports[is_sent], 443)
            parts.append(send(again[is_sent] + 1e-4 * (flags != SYN), *ends, 0, flags, options))
    return join(*parts)


def load_test(net, start, end, pps=5000, host=1):
    """SYNs from one machine, which no judge can tell from an attack."""
    times = net.times(pps, start, end)
    return net.inbound(times, np.full(len(times), 9), host, TCP, (net.ports(times), 443), 0, SYN)
