"""Floods on a provider's hosts, from the generators of the packet scenarios."""

from dataclasses import dataclass
from ipaddress import ip_network
from math import inf

import numpy as np

from floodline.errors import InputError
from floodline.scenarios.catalogue import ATTACKS, VOLUMETRIC
from floodline.scenarios.packets import Numbers, put, sent_to
from floodline.scenarios.plan import SHAPES, Knobs, Plan
from floodline.scenarios.provider.network import INTERFACES, UPLINKS, Demand, Topology
from floodline.scenarios.scene import Label, check_choice, check_range
from floodline.traffic.addresses import Network, contains, network_of, overlaps, parse_network
from floodline.traffic.record import Rows

_DRAWN_VECTORS = (*VOLUMETRIC, "amplification", "dns-query-flood", "gre-flood", "protocol-flood")
FLOOD_VECTORS = tuple(name for name in ATTACKS if name in _DRAWN_VECTORS or name.endswith("-amplification"))
_TARGET_KINDS = ("idle", "busy", "carpet")
_MOST_SAMPLES = 5_000_000  # of one flood, which is built in memory
_FASTEST = 3e7  # packets a second of a drawn flood
_TRIES = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class Flood:
    """Whatever is left open is drawn."""

    vector: str | None = None  # one of FLOOD_VECTORS
    target: str | Network | None = None  # one of _TARGET_KINDS, an address or a prefix
    samples_per_second: float | None = None  # once the ramp is over
    start: float | None = None
    seconds: float | None = None
    ramp: float | None = None
    shape: str = "steady"


@dataclass(frozen=True, slots=True)
class FloodLabel(Label):
    pps: float  # on the wire, once the ramp is over
    samples_per_second: float
    ramp: float


@dataclass(frozen=True, slots=True)
class PlannedFlood:
    seed: int
    vector: str
    target: Network
    samples_per_second: float
    start: float
    seconds: float
    ramp: float
    shape: str

    def samples(self, topology: Topology) -> tuple[Rows, Numbers, list[FloodLabel]]:
        """Its packets and the victim's in time order, the `ingress` of each, and each pulse's label."""
        rng = np.random.default_rng(self.seed)
        sampling = np.array([router.sampling for router in topology.routers])
        shares = np.array([router.share * (router.appears <= self.start) for router in topology.routers])
        shares *= rng.lognormal(0, 1, len(shares)) / sampling
        shares /= shares.sum()  # of its samples
        one_in = float(shares @ sampling)
        knobs: Knobs = {"seconds": self.seconds, "ramp": self.ramp, "shape": self.shape}
        knobs["pps"] = self.samples_per_second * one_in
        scene = ATTACKS[self.vector].scene(Plan(rng, self.target, knobs, one_in=one_in)).delayed(self.start)
        rows = put(scene.rows, content_length=0)  # ordinary samples have none, so it would give them away
        is_inbound = sent_to(rows, self.target)
        peer = np.where(is_inbound, rows["source_low"], rows["destination_low"])
        path = peer * np.uint64(0x9E3779B97F4A7C15)
        router = np.searchsorted(np.cumsum(shares)[:-1], (path >> np.uint64(40)) / (1 << 24), side="right")
        uplink = (path >> np.uint64(20)).astype(np.int64) % UPLINKS
        ingress = 1 + router * INTERFACES + np.where(is_inbound, uplink, UPLINKS)
        pps = self.samples_per_second * float(sampling[router[is_inbound]].mean()) if scene.labels else 0
        facts = pps, self.samples_per_second, self.ramp
        return rows, ingress, [FloodLabel(x.target, x.start, x.end, x.vector, *facts) for x in scene.labels]


def planned(
    plan: Plan, floods: list[Flood], topology: Topology, demand: Demand, seconds: float
) -> list[PlannedFlood]:
    """In order of their starts. Drawn targets are apart from each other, as far as the network has room."""
    found: list[PlannedFlood] = []
    fastest = _FASTEST / max(router.sampling for router in topology.routers)
    for flood in floods:
        start = seconds * plan.rng.uniform(0.25, 0.85) if flood.start is None else flood.start
        check_range("a flood's start", start, 0, float(np.nextafter(seconds, -inf)))
        length = plan.scale(15, 240) if flood.seconds is None else flood.seconds
        if (rate := flood.samples_per_second) is None:
            rate = plan.scale(min(10, fastest), min(2000, fastest))
        check_range("a flood's seconds", length, 1e-3, inf)
        length = min(length, seconds - start)
        check_range("a flood's samples a second", rate, 1e-3, _MOST_SAMPLES // max(length, 1))
        ramp = plan.pick(0, 0, length * plan.scale(0.01, 0.3)) if flood.ramp is None else flood.ramp
        check_range("a flood's ramp", ramp, 0, inf)
        vector = flood.vector or plan.pick(*_DRAWN_VECTORS)
        check_choice("vector", vector, FLOOD_VECTORS)
        check_choice("shape", flood.shape, SHAPES)
        victim = flood.target or plan.pick("idle", "idle", "busy", "busy", "carpet")
        if victim in _TARGET_KINDS:
            for attempt in range(_TRIES):
                target = _victim(plan, str(victim), topology, demand, attempt)
                if not any(overlaps(target, other.target) for other in found):
                    break
        else:
            target = parse_network(victim)
            if not any(contains(prefix, target) for prefix in topology.site):
                raise InputError(f"{target} is outside the site: {', '.join(map(str, topology.site))}")
        seed = int(plan.rng.integers(1 << 62))
        found.append(PlannedFlood(seed, vector, target, rate, start, length, ramp, flood.shape))
    return sorted(found, key=lambda planned: planned.start)


def _victim(plan: Plan, kind: str, topology: Topology, demand: Demand, attempt: int) -> Network:
    high, low = topology.addresses
    host = int(plan.rng.integers(len(high)))
    if kind == "busy":
        weights = demand.host_pps ** (1 - attempt / _TRIES)
        host = int(plan.rng.choice(topology.hosts, p=weights / weights.sum()))
    address = network_of(high[host], low[host], 0)
    if kind != "carpet":
        return address
    prefix = next(prefix for prefix in topology.site if contains(prefix, address))
    room = prefix.max_prefixlen - prefix.prefixlen
    bits = plan.pick(64, 72, 80) if address.version == 6 else min(plan.pick(6, 8, 8, 8, 10, 12, 16), room)
    return ip_network((address.network_address, address.max_prefixlen - bits), strict=False)
