"""A provider's scene, made a few seconds at a time so that its length costs no memory."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from floodline.scenarios.catalogue import target_of
from floodline.scenarios.files import START
from floodline.scenarios.packets import Numbers, Times, join_packets
from floodline.scenarios.plan import Plan
from floodline.scenarios.provider.attacks import Flood, FloodLabel, PlannedFlood, planned
from floodline.scenarios.provider.flows import OrdinaryFlows
from floodline.scenarios.provider.network import INTERFACES, Demand, Router, Topology
from floodline.scenarios.provider.packets import decode_packets
from floodline.scenarios.scene import MAX_SECONDS, check_range
from floodline.traffic.addresses import Network
from floodline.traffic.lenses import Exporter, FlowCache
from floodline.traffic.record import MAX_SAMPLING, RECORD, SECOND, Batch, Port, Rows

EPOCH = int(START.timestamp()) * SECOND
FLOOD_MARK = 1 << 15
MOST_HOSTS, MOST_ROUTERS, MOST_FLOODS = 400_000, 8, 10_000
_RATES = (64, 100, 128, 256, 500, 512, 1000, 1000, 1024, 2000, 2048, 4096, 5000, 8192, 10_000, 16_384)
_DRAWN_SAMPLES = (15, 4000)  # inbound, each second
_MOST_SAMPLES, _MOST_EVENTS = 1_000_000, 10_000
_CHUNK_SAMPLES, _CHUNK_SECONDS = 100_000, 120
_NO_BYTES = np.frombuffer(b"", np.uint8)
_SIZE, _ROUTERS, _ADDRESSES, _DEMAND, _FLOODS, _PACKETS = range(6)  # each has its own random numbers


class Chunk(NamedTuple):
    packets: Rows  # in time order
    ingress: Numbers
    end: float


@dataclass(frozen=True)
class Provider:
    """Whatever is left open is drawn from the seed, and can then be read from its field."""

    seed: int = 0
    _: KW_ONLY
    hosts: int = None  # type: ignore[assignment]
    seconds: float = None  # type: ignore[assignment]
    sampling: int | Sequence[int] = None  # type: ignore[assignment]  # for all routers, or one for each
    pps: float = None  # type: ignore[assignment]  # ordinary and inbound, as a day's mean without events
    directions: int = None  # type: ignore[assignment]
    ipv6: float = None  # type: ignore[assignment]  # the share of hosts
    quic: float = None  # type: ignore[assignment]  # the share of subscribers' web traffic
    events: float = None  # type: ignore[assignment]  # an hour: downloads, jobs, crowds, outages and scans
    late: bool = None  # type: ignore[assignment]  # the last of several routers exports nothing at first
    floods: int | Sequence[Flood] = None  # type: ignore[assignment]
    marks_floods: bool = False  # by adding FLOOD_MARK to the `ingress` of their rows, for exact labels

    def __post_init__(self) -> None:
        check_range("seed", self.seed, 0, 2**64)
        plan = self._plan(_SIZE)
        self._set_default("hosts", plan.count(10, 200_000), 2, MOST_HOSTS)
        self._set_default("seconds", round(plan.scale(120, 600)), 1, MAX_SECONDS)
        self._set_default("pps", plan.scale(8, 80) * 20_000**0.35 * self.hosts**0.65, 1, 1e10)
        self._set_default("directions", plan.pick(1, 2), 1, 2)
        self._set_default("ipv6", plan.pick(0, 0, plan.rng.uniform(0.02, 0.5)), 0, 1)
        self._set_default("quic", plan.rng.uniform(0, 0.5), 0, 1)
        self._set_default("late", plan.chance(0.2), 0, 1)
        self._set_default("floods", plan.pick(0, plan.count(1, 8), plan.count(1, 8)), 0, MOST_FLOODS)
        fewest, most = _DRAWN_SAMPLES
        rates = [rate for rate in _RATES if fewest <= self.pps / rate <= most]
        rates = rates or [_RATES[0 if self.pps / _RATES[0] < fewest else -1]]
        mixed = tuple(plan.pick(*rates) for _ in range(plan.count(2, 4)))
        self._set_default("sampling", plan.pick(mixed[0], mixed[0], mixed), 1, MAX_SAMPLING)
        self._set_default("events", plan.scale(10, 120), 0, _MOST_EVENTS)
        check_range("the number of sampling rates", np.size(self.sampling), 1, MOST_ROUTERS)
        for rate in np.ravel(self.sampling):
            check_range("sampling", rate, 1, MAX_SAMPLING)
        check_range("pps divided by sampling", self._samples_per_second, 0, _MOST_SAMPLES)
        _ = self._floods  # a wrong flood is refused at once

    @property
    def site(self) -> tuple[Network, ...]:
        return self._topology.site

    @cached_property
    def routers(self) -> tuple[Router, ...]:
        plan = self._plan(_ROUTERS)
        count = max(plan.pick(1, 1, 2, 3, 4), 1 + self.late)
        rates = self.sampling if isinstance(self.sampling, Sequence) else [self.sampling] * count
        shares, appears = plan.rng.dirichlet(np.full(len(rates), 3)), np.zeros(len(rates))
        appears[-1] = round(self.seconds * plan.rng.uniform(0.2, 0.7)) * (self.late and len(rates) > 1)
        return tuple(map(Router, rates, shares.tolist(), appears.tolist()))

    @cached_property
    def ports(self) -> dict[int, Port]:
        """By `ingress`. Each router's last interface faces the site."""
        places = (divmod(number, INTERFACES) for number in range(len(self.routers) * INTERFACES))
        return {n: Port(f"192.0.2.{router + 1}", place + 1) for n, (router, place) in enumerate(places, 1)}

    @cached_property
    def labels(self) -> tuple[FloodLabel, ...]:
        labels = (label for flood in self._floods for label in flood.samples(self._topology)[2])
        return tuple(sorted(labels, key=lambda label: label.start))

    def samples(self) -> Iterator[Batch]:
        """As sFlow gives them, but without the packets' bytes."""
        for chunk in self.packets():
            if len(chunk.packets):
                yield Batch(self._rows(chunk), _NO_BYTES)

    def records(self, exporter: Exporter) -> Iterator[Rows]:
        """The flow records that arrive during the scene, from routers that were running long before it."""
        start = -exporter.active_seconds - exporter.inactive_seconds - exporter.flush_seconds
        cache = FlowCache(exporter, busy_since=EPOCH + int(start * SECOND))
        exporting_from = EPOCH + (self._appears * SECOND).astype(np.int64)
        for chunk in self._chunks(start):
            flows = cache.feed(self._rows(chunk), EPOCH + int(chunk.end * SECOND))
            if len(
                flows := flows.compress(flows["arrival"] >= exporting_from[flows["ingress"] % FLOOD_MARK])
            ):
                yield flows

    def packets(self) -> Iterator[Chunk]:
        """The samples, as packets that can be written."""
        for packets, ingress, end in self._chunks(0):
            is_exported = packets["time"] >= self._appears[ingress]
            if is_exported.all():
                yield Chunk(packets, ingress, end)
            else:
                yield Chunk(packets.compress(is_exported), ingress[is_exported], end)

    @cached_property
    def rates(self) -> Numbers:
        """The sampling rate of each `ingress`."""
        return np.append(0, np.repeat([router.sampling for router in self.routers], INTERFACES))

    def _chunks(self, start: float) -> Iterator[Chunk]:
        ordinary = OrdinaryFlows(self._topology, self._demand, self._plan(_PACKETS).rng, start)
        step = float(np.clip(_CHUNK_SAMPLES / self._samples_per_second, 0.1, _CHUNK_SECONDS))
        waiting = self._floods[::-1]
        under_way: list[tuple[Rows, Numbers]] = []
        for begin, end in pairwise([*np.arange(start, self.seconds, step).tolist(), float(self.seconds)]):
            while waiting and waiting[-1].start < end:
                under_way.append(waiting.pop().samples(self._topology)[:2])
            parts = [ordinary.until(end, both_ways=self.directions == 2)]
            for rows, ingress in under_way:
                due = np.arange(*np.searchsorted(rows["time"], [begin, end]))
                due = due[(ingress[due] % INTERFACES != 0) | (self.directions == 2)]
                parts.append((rows.take(due), ingress[due]))
            under_way = [flood for flood in under_way if len(flood[0]) and flood[0]["time"][-1] >= end]
            packets = join_packets([rows for rows, _ in parts]) if len(parts) > 1 else parts[0][0]
            order = np.argsort(packets["time"].copy())
            ingress = np.concatenate([interfaces for _, interfaces in parts])
            yield Chunk(packets.take(order), ingress[order], end)

    def _rows(self, chunk: Chunk) -> Rows:
        rows = np.zeros(len(chunk.packets), RECORD)
        decode_packets(chunk.packets, chunk.ingress, self.rates, EPOCH, rows)
        if self.marks_floods:
            rows["ingress"][chunk.packets["is_attack"]] += FLOOD_MARK
        return rows

    def _set_default(self, name: str, drawn: object, lowest: float, highest: float) -> None:
        if getattr(self, name) is None:
            object.__setattr__(self, name, drawn)
        if not isinstance(value := getattr(self, name), Sequence):
            check_range(name, value, lowest, highest)

    def _plan(self, purpose: int) -> Plan:
        return Plan(np.random.default_rng([self.seed, purpose]), target_of(None, False), {})

    @cached_property
    def _appears(self) -> Times:
        return np.append(0, np.repeat([router.appears for router in self.routers], INTERFACES))

    @cached_property
    def _samples_per_second(self) -> float:
        return sum(self.pps * router.share / router.sampling for router in self.routers)

    @cached_property
    def _topology(self) -> Topology:
        return Topology(self._plan(_ADDRESSES), self.hosts, self.ipv6, self.routers)

    @cached_property
    def _demand(self) -> Demand:
        return Demand(self._plan(_DEMAND), self._topology, self.pps, self.seconds, self.quic, self.events)

    @cached_property
    def _floods(self) -> list[PlannedFlood]:
        floods = list(self.floods) if isinstance(self.floods, Sequence) else [Flood()] * self.floods
        return planned(self._plan(_FLOODS), floods, self._topology, self._demand, self.seconds)
