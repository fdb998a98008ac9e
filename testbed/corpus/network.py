"""A server behind a router, and remote hosts that each reach it over a link with a delay of its own."""

from dataclasses import dataclass
from ipaddress import ip_network
from random import Random

from testbed.lab import Host, Lab, Port

SITE = ip_network("203.0.113.0/24")  # the server holds all of it
REMOTE = ip_network("198.18.0.0/15")  # clients and attackers draw their addresses from it alike

_ROUTER, _SERVER = "10.0.0.1", "10.0.0.2"
_DELAYS = (4, 8, 15, 25, 40, 70)  # milliseconds, each way


@dataclass(frozen=True)
class Remote:
    host: Host
    addresses: list[str]


class Network:
    """The router drops a source that is not assigned to the host it came from, and knows no other route."""

    def __init__(self, lab: Lab, random: Random) -> None:
        self._lab, self._random = lab, random
        self._unused = iter(random.sample(range(1, REMOTE.num_addresses - 1), 20_000))
        self._router, self.server = lab.host("router"), lab.host("server")
        self._router.set("ipv4.ip_forward", "1")
        self._router.set("ipv4.conf.default.rp_filter", "1")
        for host in lab.hosts:
            host.set("ipv6.conf.default.disable_ipv6", "1")
        self.uplink, far = lab.link(self._router, "server", self.server, "eth0")
        self.uplink.add(f"{_ROUTER}/30")
        far.add(f"{_SERVER}/30")
        self.server.hold(SITE)
        self.server.ip(f"route add {REMOTE} via {_ROUTER}")
        self._router.ip(f"route add {SITE} via {_SERVER}")

    def remote(self, count: int, *, forged: bool = False, delay: int | None = None) -> Remote:
        """A host with `count` addresses, of which each connection takes one at random.

        With `forged` each packet does, and what comes back is left unanswered.
        """
        name = f"remote{len(self._lab.hosts)}"
        host = self._lab.host(name)
        addresses = [str(REMOTE[next(self._unused)]) for _ in range(count)]
        host.set("ipv6.conf.default.disable_ipv6", "1")
        hops = self._random.randint(4, 20)
        host.set("ipv4.ip_default_ttl", str(self._random.choice([64, 64, 128]) - hops))
        delay = delay or self._random.choice(_DELAYS)
        self._lab.delayed_link(Port(self._router, name), Port(host, "eth0"), delay, jitter=delay / 10)
        Port(host, "eth0").add(f"{addresses[0]}/32")
        host.ip_batch([f"route add local {address} dev lo" for address in addresses[1:]])
        host.ip(f"route add {SITE} dev eth0")
        self._router.ip_batch([f"route add {address} dev {name}" for address in addresses])
        _spread(host, addresses, forged)
        return Remote(host, addresses)


def _spread(host: Host, addresses: list[str], forged: bool) -> None:
    choices = ", ".join(f"{number}: {address}" for number, address in enumerate(addresses))
    drawn = f"numgen random mod {len(addresses)} map {{ {choices} }}"
    if forged:
        chains = f"""
            chain leaving {{ type filter hook postrouting priority 0; oif eth0 ip saddr set {drawn}; }}
            chain arriving {{ type filter hook input priority 0; iif eth0 drop; }}"""
    elif len(addresses) > 1:
        chains = f"chain leaving {{ type nat hook postrouting priority 100; oif eth0 snat to {drawn}; }}"
    else:
        return
    rules = host.lab.new_folder("nft") / "rules"
    rules.write_text(f"table ip sources {{\n{chains}\n}}\n")
    host.run("nft", "-f", rules)
