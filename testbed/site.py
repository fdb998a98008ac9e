"""The usual arrangement: a router between a server, its clients and an attacker, with a mirror port."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import ip_network

from testbed.lab import Host, Lab, Port
from testbed.replay import ATTACKER_NETWORKS, FRAMES_GO_TO, be_attacker

SERVER_ADDRESSES = ("192.0.2.10", "2001:db8::10")  # the simulator's default targets
SERVER_NETWORKS = ("203.0.113.0/24", "2001:db8:1::/48")  # further addresses of the server, for carpets
CLIENT_NETWORKS = ("198.51.100.128/25", "2001:db8:2::/48")
PROTECTED = ("192.0.2.0/24", "2001:db8::/64", *SERVER_NETWORKS)

# The start of the IPv4 and IPv6 addresses on each link, and the prefixes that are reached over it.
_PLAN = {
    "server": (("192.0.2.", "2001:db8::"), SERVER_NETWORKS),
    "clients": (("10.0.1.", "fd00:1::"), CLIENT_NETWORKS),
    "attacker": (("10.0.2.", "fd00:2::"), ATTACKER_NETWORKS),
}
_ROUTER, _HOST = 1, 10


@dataclass(frozen=True)
class Site:
    """Each host's end of its link. The router's ends are named after the hosts."""

    lab: Lab
    router: Host
    server: Port
    clients: Port
    attacker: Port
    mirror: Port  # on the sensor's host: a copy of all that passes between the router and the server


@contextmanager
def site() -> Iterator[Site]:
    with Lab() as lab:
        router = lab.host("router")
        router.set("ipv4.ip_forward", "1")
        router.set("ipv6.conf.all.forwarding", "1")
        server, clients, attacker = (_joined(router, role) for role in _PLAN)
        server.host.hold(*SERVER_NETWORKS)
        clients.host.hold(*CLIENT_NETWORKS)
        be_attacker(attacker.host)
        router.ip(f"link set dev attacker address {FRAMES_GO_TO}")
        _route(server.host, "server", _ROUTER, *CLIENT_NETWORKS, *ATTACKER_NETWORKS)
        _route(clients.host, "clients", _ROUTER, *PROTECTED)
        copies, mirror = lab.link(router, "sensor", lab.host("sensor"), "mirror")
        Port(router, "server").mirror_to(copies)
        yield Site(lab, router, server, clients, attacker, mirror)


def _joined(router: Host, role: str) -> Port:
    (four, six), networks = _PLAN[role]
    near, far = router.lab.link(router, role, router.lab.host(role), "eth0")
    for port, number in ((near, _ROUTER), (far, _HOST)):
        port.add(f"{four}{number}/24", f"{six}{number}/64")
    _route(router, role, _HOST, *networks)
    return far


def _route(host: Host, link: str, gateway: int, *networks: object) -> None:
    for network in map(ip_network, networks):
        host.ip(f"route add {network} via {_PLAN[link][0][network.version == 6]}{gateway}")
