"""A provider's network, drawn from a seed: its addresses, its routers, and who sends what and when."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_network
from math import ceil, inf, log2, pi

import numpy as np

from floodline.scenarios.packets import Halves, Numbers, Times
from floodline.scenarios.plan import Plan
from floodline.scenarios.provider import services
from floodline.scenarios.provider.services import Service
from floodline.traffic.addresses import Network, halves

DAY, HOUR = 86_400, 3600
UPLINKS = 3  # of each router. Its next interface faces the provider's own hosts
INTERFACES = UPLINKS + 1
_IPV4_SPACE, _IPV6_SITE = ip_network("100.64.0.0/10"), ip_network("2001:db8::/32")
_BLOCK_BITS = 19  # each IPv4 prefix lies in a block of its own
_LONGEST_EVENT = 1800


@dataclass(frozen=True, slots=True)
class Router:
    sampling: int
    share: float  # of the traffic
    appears: float = 0  # the second from which its exports arrive


@dataclass(frozen=True, slots=True, eq=False)
class Load:
    """One service, on some hosts, for some time."""

    service: Service
    hosts: Numbers
    shares: Times  # the hosts' shares, summed up to 1
    pps: float  # both ways
    peers: int
    start: float = -inf
    end: float = inf
    ramp: float = 0
    parallel: int = 0  # so many flows that last from start to end; or 0 for flows that come and go
    router: int | None = None  # the only one that it passes


@dataclass(frozen=True, slots=True)
class Outage:
    host: int
    start: float
    end: float


class Topology:
    """Hosts are numbered, and the numbers beyond them are addresses that nobody uses."""

    def __init__(self, plan: Plan, hosts: int, ipv6: float, routers: Sequence[Router]) -> None:
        self.hosts, self.routers = hosts, routers
        rng, count = plan.rng, hosts + max(4, hosts // 4)
        is_ipv6 = rng.random(count) < ipv6
        self.addresses: Halves = np.zeros(count, np.uint64), np.zeros(count, np.uint64)
        high, low = self.addresses
        site: list[Network] = []
        if len(ipv4 := np.flatnonzero(~is_ipv6)):
            blocks = rng.permutation(_IPV4_SPACE.num_addresses >> _BLOCK_BITS)
            parts = np.array_split(ipv4, plan.pick(1, 1, 2, 4) if len(ipv4) > 500 else 1)
            for block, part in zip(blocks, parts, strict=False):
                bits = min(max(8, ceil(log2(len(part) * plan.scale(1, 4)))), _BLOCK_BITS)
                site.append(ip_network((_IPV4_SPACE[int(block) << _BLOCK_BITS], 32 - bits)))
                # Hosts of one kind are neighbours, as in a pool or a rack.
                places = np.sort(rng.choice(1 << bits, len(part), replace=False))
                is_unused = np.zeros(len(part), bool)
                is_unused[rng.permutation(len(part))[: (part >= hosts).sum()]] = True
                low[part] = halves(site[-1].network_address)[1] + places[np.argsort(is_unused, kind="stable")]
        if len(own := np.flatnonzero(is_ipv6)):
            site.append(_IPV6_SITE)
            high[own] = halves(_IPV6_SITE.network_address)[0] + (own << plan.pick(0, 8, 8))
            low[own] = rng.integers(1, 1 << 63, len(own))
        self.site = tuple(site)


class Demand:
    """The ordinary traffic of a network."""

    def __init__(
        self, plan: Plan, topology: Topology, pps: float, seconds: float, quic: float, events: float
    ) -> None:
        self._plan, self._topology, self._pps, self._quic = plan, topology, pps, quic
        self._peak, self._swing = plan.rng.uniform(0, DAY), plan.rng.uniform(0.15, 0.75)
        self._variation = plan.scale(0.01, 0.12)
        self.loads: list[Load] = []
        self.outages: list[Outage] = []
        self.host_pps = np.zeros(topology.hosts)  # inbound, on average
        served = plan.pick(plan.scale(0.02, 0.3), plan.scale(0.02, 0.3), plan.rng.uniform(0.3, 0.98))
        count = int(np.clip(topology.hosts * served**2, min(30, topology.hosts * served), topology.hosts - 1))
        self._servers, self._subscribers = np.split(np.arange(topology.hosts), [max(1, count)])
        self._add_subscribers(pps * (1 - served))
        self._web = self._add_servers(pps * served)
        everywhere = np.arange(len(topology.addresses[0]))
        noise = min(0.02 * pps, len(everywhere) * plan.scale(0.02, 0.5))
        for service, share in services.NOISE:
            self.loads.append(self._load(service, everywhere, noise * share))
        self._add_events(seconds, events)

    def level(self, load: int, times: Times) -> Times:
        """The share of a load's usual rate at these times."""
        event = self.loads[load]
        if event.start > -inf:
            risen = np.clip((times - event.start) / max(event.ramp, 1e-9), 0, 1)
            return np.asarray(risen * (times < event.end))
        daily = 1 + self._swing * np.cos((times - self._peak) * (2 * pi / DAY))
        waves = np.sin(times / (5 + load % 7 * 4) + load) + np.sin(times / (47 + load % 11 * 19) + 2 * load)
        return np.asarray(daily * (1 + self._variation * waves))

    def _load(self, service: Service, hosts: Numbers, inbound: float, weights: Times | None = None) -> Load:
        inward = 1 - service.server_share if service.is_served else service.server_share
        shares = np.cumsum(np.ones(len(hosts)) if weights is None else weights)
        return Load(service, hosts, shares / shares[-1], inbound / inward, self._plan.count(*service.peers))

    def _add_steady(self, service: Service, hosts: Numbers, inbound: float, weights: Times) -> None:
        self.loads.append(self._load(service, hosts, inbound, weights))
        self.host_pps[hosts] += inbound * weights / weights.sum()

    def _add_subscribers(self, pps: float) -> None:
        plan, hosts = self._plan, self._subscribers
        weights = plan.rng.lognormal(0, plan.rng.uniform(0.8, 1.8), len(hosts))
        # Behind each address of a carrier's NAT are tens to thousands of subscribers.
        shared = plan.count(1, max(1, len(hosts) / 100)) * plan.chance(0.6)
        weights[:shared] = plan.rng.lognormal(0, 0.3, shared) * weights.mean() * plan.scale(30, 2000)
        uses = [
            (service, share * plan.scale(0.3, 3), users) for service, share, users in services.SUBSCRIBERS
        ]
        for tcp, quic, usual in services.WEB:
            both = usual * plan.scale(0.5, 2)
            uses += [(tcp, both * (1 - self._quic), 1), (quic, both * self._quic, 1)]
        whole = sum(share for _, share, _ in uses)
        for service, share, users in uses:
            is_user = plan.rng.random(len(hosts)) < users
            is_user[plan.rng.integers(len(hosts))] = is_user[:shared] = True
            own = np.where(np.arange(len(hosts)) < shared, weights * users, weights)
            self._add_steady(service, hosts[is_user], pps * share / whole, own[is_user])

    def _add_servers(self, pps: float) -> Numbers:
        """Returns the web servers, of which there is always one."""
        plan = self._plan
        shares = np.array([share for share, _ in services.SERVERS])
        kinds = plan.rng.choice(len(shares), len(self._servers), p=shares**0.7 / (shares**0.7).sum())
        kinds[0] = 0
        present = np.unique(kinds)
        drawn = shares[present] * plan.rng.lognormal(0, 1, len(present))
        for kind, share in zip(present, drawn / drawn.sum(), strict=True):
            hosts, uses = self._servers[kinds == kind], services.SERVERS[kind][1]
            weights = plan.rng.lognormal(0, plan.rng.uniform(1, 2.5), len(hosts))
            parts = np.array([part * plan.scale(0.3, 3) for _, part in uses])
            for (service, _), part in zip(uses, parts / parts.sum(), strict=True):
                self._add_steady(service, hosts, pps * share * part, weights)
        return np.asarray(self._servers[kinds == 0])

    def _add_events(self, seconds: float, hourly: float) -> None:
        plan = self._plan
        kinds = (*[self._elephant] * 5, self._job, self._flash_crowd, self._release, self._outage, self._scan)
        span = seconds + _LONGEST_EVENT
        for start in plan.rng.uniform(-_LONGEST_EVENT, seconds, plan.rng.poisson(hourly * span / HOUR)):
            self.loads += plan.pick(*kinds)(float(start))
        for _ in range(plan.count(1, 12)):  # backups and polls, on a schedule
            period = plan.pick(DAY, DAY, DAY, HOUR, HOUR, 300)
            first = plan.rng.integers(period // 60) * 60.0 - period
            for job in plan.pick(self._elephant, self._job)(first):
                length = min(job.end - job.start, period / 10)
                starts = np.arange(first, seconds, period).tolist()
                self.loads += [replace(job, start=start, end=start + length) for start in starts]

    def _any_router(self) -> int:
        routers = self._topology.routers
        return int(self._plan.rng.choice(len(routers), p=[router.share for router in routers]))

    def _one_of(self, hosts: Numbers, *, busy: bool) -> Numbers:
        weights = self.host_pps[hosts] ** busy
        return np.asarray(self._plan.rng.choice(hosts, 1, p=weights / weights.sum()))

    def _elephant(self, start: float) -> Iterator[Load]:
        """A few flows that start from nothing, at up to several gigabits a second."""
        plan = self._plan
        host = self._one_of(plan.pick(self._servers, self._subscribers), busy=plan.chance(0.3))
        pps = plan.scale(2000, float(np.clip(10 * self._pps, 90_000, 600_000)))
        end, parallel = start + plan.scale(3, 600), plan.pick(1, 1, plan.count(2, 32))
        service, peers = plan.pick(*services.ELEPHANTS), plan.pick(1, 1, parallel)
        yield Load(service, host, np.ones(1), pps, peers, start, end, 0, parallel, self._any_router())

    def _job(self, start: float) -> Iterator[Load]:
        """One host asks many others: a poller, a crawler, or a resolver with a cold cache."""
        plan = self._plan
        service = plan.pick(services.POLLS, services.RECURSION, services.PAGES, services.SWARM)
        service = replace(service, seconds=(0.1, 5)) if service is services.SWARM else service
        load = self._load(service, self._one_of(self._servers, busy=False), plan.scale(200, 10_000))
        yield replace(load, start=start, end=start + plan.scale(5, 300))

    def _flash_crowd(self, start: float) -> Iterator[Load]:
        plan = self._plan
        host = self._one_of(self._web, busy=plan.chance(0.6))
        pps = min(max(self.host_pps[host[0]] * plan.scale(2, 20), plan.scale(500, 20_000)), 300_000)
        end, ramp = start + plan.scale(30, 900), plan.scale(1, 120)
        for service in (services.PAGES.served(), plan.pick(services.API_CALLS, services.QUIC_PAGES.served())):
            yield replace(self._load(service, host, pps / 2), start=start, end=end, ramp=ramp)

    def _release(self, start: float) -> Iterator[Load]:
        """Many subscribers fetch the same update, or watch the same match, from a few servers."""
        plan = self._plan
        service = plan.pick(services.DOWNLOADS, services.QUIC_DOWNLOADS, services.VIDEO, services.QUIC_VIDEO)
        service = replace(service, seconds=(5, 120), peers=(4, 200))
        load = self._load(service, self._subscribers, self._pps * plan.scale(0.05, 1))
        yield replace(load, start=start, end=start + plan.scale(60, 900), ramp=plan.scale(3, 200))

    def _outage(self, start: float) -> Iterator[Load]:
        """A web server's traffic stops. Its clients keep coming, and each tries several times."""
        plan = self._plan
        host, end = self._one_of(self._web, busy=True), start + plan.scale(5, 600)
        self.outages.append(Outage(int(host[0]), start, end))
        service = plan.pick(services.RETRIES, services.REFUSED_RETRIES)
        load = self._load(service, host, self.host_pps[host[0]] * plan.scale(0.05, 0.5))
        yield replace(load, start=start, end=end)

    def _scan(self, start: float) -> Iterator[Load]:
        """One source tries one port on every address, or every port on one."""
        plan, hosts = self._plan, np.arange(len(self._topology.addresses[0]))
        service = replace(plan.pick(services.PROBES, services.PROBES, services.UDP_PROBES), peers=(1, 1))
        pps = plan.scale(100, 20_000)
        if plan.chance(0.3):
            service = replace(service, is_scattered=True)
            hosts = hosts[[plan.count(1, len(hosts)) - 1]]
            probes = 65_535
        else:
            service, probes = replace(service, ports=(plan.pick(*service.ports) or 8443,)), 2 * len(hosts)
        end = start + min(probes / pps, _LONGEST_EVENT)
        yield replace(self._load(service, hosts, pps), start=start, end=end, router=self._any_router())
