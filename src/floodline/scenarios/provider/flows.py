"""The sampled packets of ordinary traffic. Only flows of which a packet is sampled are ever drawn."""

from collections.abc import Iterator
from math import inf

import numpy as np

from floodline.scenarios.packets import SCENE_PACKET, Numbers, Times, put
from floodline.scenarios.provider.network import Demand, Load, Topology
from floodline.scenarios.provider.packets import SAMPLED_FLOW, as_table, make_packets
from floodline.traffic.record import Rows, joined

_CLASSES = 24  # of flow, by length and speed, for each load and router at a time
_LEVELS = 64  # steps in which a load's rate follows its level
_BURST_PERIODS = (2, 10)


class OrdinaryFlows:
    """The flows that are under way, from `now` on."""

    def __init__(self, topology: Topology, demand: Demand, rng: np.random.Generator, now: float) -> None:
        self._topology, self._demand, self._rng, self._now = topology, demand, rng, now
        self._services = as_table([load.service for load in demand.loads])
        self._salt = rng.integers(1 << 63, dtype=np.uint64)
        self._flows = joined([np.zeros(0, SAMPLED_FLOW), *self._begun(-inf, now)])

    def until(self, end: float, *, both_ways: bool) -> tuple[Rows, Numbers]:
        """The next samples, as packets in no order, and the `ingress` of each."""
        flows = joined([self._flows, *self._begun(self._now, end)])
        flow, progress, times = self._sample(flows, self._now, end)
        is_kept = np.ones(len(flow), bool)
        for outage in self._demand.outages:
            if outage.start < end and outage.end > self._now:
                is_hit = (flows["host"] == outage.host) & ~self._services["is_failing"][flows["load"]]
                is_kept &= ~(is_hit[flow] & (times >= outage.start) & (times < outage.end))
        packets, ingress = np.zeros(len(flow), SCENE_PACKET), np.zeros(len(flow), np.int64)
        samples = flow[is_kept], progress[is_kept], times[is_kept]
        high, low = self._topology.addresses
        count = make_packets(
            flows, self._services, high, low, *samples, self._salt, both_ways, packets, ingress
        )
        self._flows, self._now = flows.compress(flows["start"] + flows["seconds"] > end), end
        return packets[:count], ingress[:count]

    def _sample(self, flows: Rows, start: float, end: float) -> tuple[Numbers, Times, Times]:
        """Each sample's flow, how far that has come, and its time."""
        began, period, duty, first = (flows[name].copy() for name in ("start", "period", "duty", "first"))

        def done(time: float) -> Times:
            """In seconds that the flow would have needed at its mean rate."""
            periods = np.maximum(time - began, 0) / period
            whole = np.floor(periods)
            sending = whole + np.minimum((periods - whole) / duty, 1)
            return np.asarray(np.minimum(sending * period, flows["seconds"]))

        before, after = done(start), done(end)
        firsts, since = np.flatnonzero((before <= first) & (first < after)), np.maximum(before, first)
        span = np.maximum(after - since, 0)
        later = np.repeat(np.arange(len(flows)), self._rng.poisson(span * flows["samples_per_second"]))
        flow = np.concatenate([firsts, later])
        at = np.concatenate([first[firsts], since[later] + span[later] * self._rng.random(len(later))])
        periods = at / period[flow]
        times = began[flow] + at - (periods - np.floor(periods)) * (period * (1 - duty))[flow]
        return flow, at / flows["seconds"][flow], np.clip(times, start, np.nextafter(end, -inf))

    def _begun(self, start: float, end: float) -> Iterator[Rows]:
        """The flows that begin in this time. From minus infinity, those that may last beyond its end."""
        for number, load in enumerate(self._demand.loads):
            if load.parallel:
                if start <= load.start < end:
                    yield self._parallel(number, load)
            elif load.start < end and load.end > start and load.pps:
                yield self._arrivals(number, load, start, end)

    def _parallel(self, number: int, load: Load) -> Rows:
        sampling = self._topology.routers[load.router or 0].sampling
        pps = load.pps * self._rng.dirichlet(np.full(load.parallel, 8))
        return put(
            self._new(number, load, load.parallel),
            router=load.router,
            start=load.start,
            seconds=load.end - load.start,
            packets=pps * (load.end - load.start),
            samples_per_second=pps / sampling,
            first=self._rng.exponential(sampling / pps),
        )

    def _arrivals(self, number: int, load: Load, start: float, end: float) -> Rows:
        rng, routers = self._rng, self._topology.routers
        router = np.repeat(np.arange(len(routers)) if load.router is None else load.router, _CLASSES)
        shares = np.array([router.share if load.router is None else 1 for router in routers])
        share = shares[router] / _CLASSES
        strata = (np.arange(len(router)) % _CLASSES + rng.random(len(router))) / _CLASSES
        seconds = _between(load.service.seconds, strata)
        pps = _between(load.service.pps, rng.random(len(router)))
        rate = pps / np.array([router.sampling for router in routers])[router]
        seen = -np.expm1(-rate * seconds)  # the chance that a flow is sampled at all
        each_second = load.pps * share / (pps * seconds) * seen
        if start == -inf:
            kind = np.repeat(np.arange(len(router)), rng.poisson(each_second * seconds * 3))
            starts = end - seconds[kind] * rng.random(len(kind))
            is_kept = 3 * rng.random(len(kind)) < self._demand.level(number, starts)
            kind, starts = kind[is_kept], starts[is_kept]
        else:
            edges = np.linspace(max(start, load.start), min(end, load.end), _LEVELS + 1)
            worth = np.cumsum(self._demand.level(number, (edges[1:] + edges[:-1]) / 2) * np.diff(edges))
            kind = np.repeat(np.arange(len(router)), rng.poisson(each_second * worth[-1]))
            starts = np.interp(rng.random(len(kind)) * worth[-1], np.append(0, worth), edges)
        return put(
            self._new(number, load, len(kind)),
            router=router[kind],
            start=starts,
            seconds=seconds[kind],
            packets=(pps * seconds)[kind],
            samples_per_second=rate[kind],
            first=-np.log1p(-rng.random(len(kind)) * seen[kind]) / rate[kind],
        )

    def _new(self, number: int, load: Load, count: int) -> Rows:
        rng, is_bursty = self._rng, load.service.duty[0] < 1
        return put(
            np.zeros(count, SAMPLED_FLOW),
            load=number,
            key=rng.integers(1 << 63, size=count),
            host=load.hosts[np.searchsorted(load.shares, rng.random(count))],
            peer=load.peers * rng.random(count) ** 3,  # some are far more popular than others
            period=_between(_BURST_PERIODS, rng.random(count)) if is_bursty else 1,
            duty=_between(load.service.duty, rng.random(count)) if is_bursty else 1,
        )


def _between(span: tuple[float, float], shares: Times) -> Times:
    return np.asarray(span[0] * (span[1] / span[0]) ** shares)
