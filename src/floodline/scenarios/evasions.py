"""Attackers who adapt. Each scenario brings its own site, and none is in the judge's training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from ipaddress import ip_network
from typing import NamedTuple, Unpack

import numpy as np

from floodline.scenarios import exhaustion, floods, reflection
from floodline.scenarios.flows import any_ports, connect, peer_addresses
from floodline.scenarios.ordinary import ORDINARY
from floodline.scenarios.packets import MTU, put
from floodline.scenarios.plan import PACE_STEPS, Knobs, Pace, Plan, Span
from floodline.scenarios.scene import Label, Scene, check_size, overlay
from floodline.traffic.addresses import network_of
from floodline.traffic.record import ACK, FIN, RST, SYN, TCP, UDP, Rows
from floodline.traffic.services import TCP_HEADER

_LEAD_SECONDS = 15  # of the site's traffic alone
_HOUR = 3600
_HEADERS = {"syn-flood": (TCP, SYN), "ack-flood": (TCP, ACK), "udp-flood": (UDP, 0)}
_COPIED = ("destination_port", "payload_length", "options_length", "window", "ttl", "tcp_flags")
_DECOY_RANGES = {4: ip_network("10.0.0.0/8"), 6: ip_network("2001:db8:8000::/33")}
_DECOYS, _DECOY_PACKETS, _DECOY_BURST_SECONDS, _DECOY_SECONDS = 6000, 100, 0.2, 12


class EvasionParts(NamedTuple):
    """A scene's parts, kept apart so that a filter can be scored against each."""

    attack: Scene
    site: Scene
    decoys: tuple[Scene, ...] = ()

    def together(self) -> Scene:
        return overlay(self.attack, self.site, *self.decoys)


@dataclass(frozen=True, slots=True)
class Evasion:
    about: str
    parts: Callable[[Plan], EvasionParts]


def _new_plan(plan: Plan, **knobs: Unpack[Knobs]) -> Plan:
    return Plan(plan.rng, plan.target, knobs)


def _site(plan: Plan, vector: str, seconds: float, rates: Span = (300, 1500)) -> Scene:
    """A site that lives on the protocol which is attacked, so that dropping all of it is no answer."""
    name = plan.pick("game-server", "calls") if vector == "udp-flood" else "web-server"
    pps = plan.scale(*rates)
    check_size(pps * seconds)
    own = _new_plan(plan, pps=pps, seconds=_LEAD_SECONDS + seconds + 2, opening="running")
    return ORDINARY[name].scene(own, free_target=False)


def _steady(plan: Plan, rates: Span = (3000, 20_000)) -> Pace:
    plan.assume(shape="steady", ramp=0, seconds=6)
    return plan.attack_pace(rates)


def _forged(plan: Plan, pace: Pace, vector: str) -> Rows:
    protocol, flags = _HEADERS[vector]
    flows = connect(plan, pace.arrivals(), protocol, plan.knobs.get("sources", 0), port=0)
    return put(flows.inbound, tcp_flags=flags)


def _randomised(plan: Plan, pace: Pace, vector: str) -> Rows:
    rows, rng = _forged(plan, pace, vector), plan.rng
    count = len(rows)
    return put(
        rows,
        source_port=any_ports(plan, count),
        destination_port=plan.knobs.get("port", any_ports(plan, count)),
        payload_length=rng.integers(MTU - plan.ip_header - TCP_HEADER + 1, size=count),
        options_length=0,
        window=rng.integers(65536, size=count) * (rows["protocol"] == TCP),
        ttl=rng.integers(20, 256, count),
    )


def _copied(plan: Plan, pace: Pace, vector: str, site: Scene) -> Rows:
    """Each packet has the size, port, TTL and window of one of the site's own."""
    rows, seen = _forged(plan, pace, vector), site.one_way().rows
    protocol, flags = _HEADERS[vector]
    alike = (seen["protocol"] == protocol) & (seen["tcp_flags"] & (SYN | ACK | RST | FIN) == flags)
    if not alike.any():
        return _randomised(plan, pace, vector)
    models = seen.take(plan.rng.choice(np.flatnonzero(alike), len(rows)))
    put(rows, **{field: models[field] for field in _COPIED})
    return put(rows, destination_port=plan.knobs.get("port", rows["destination_port"]))


def _with_site(plan: Plan, rows: Rows, pace: Pace, vector: str, site: Scene) -> EvasionParts:
    return EvasionParts(plan.scene([rows], pace, vector).delayed(_LEAD_SECONDS), site)


def _random_flood(plan: Plan) -> EvasionParts:
    vector, pace = plan.pick(*_HEADERS), _steady(plan)
    return _with_site(plan, _randomised(plan, pace, vector), pace, vector, _site(plan, vector, pace.seconds))


def _mimic_flood(plan: Plan) -> EvasionParts:
    vector, pace = plan.pick(*_HEADERS), _steady(plan)
    site = _site(plan, vector, pace.seconds)
    return _with_site(plan, _copied(plan, pace, vector, site), pace, vector, site)


def _pulses(plan: Plan, lengths: Span, gaps: Span) -> EvasionParts:
    """Four pulses cut from one ordinary flood. `seconds` is the length of each."""
    length, gap = plan.knobs.get("seconds", plan.scale(*lengths)), plan.scale(*gaps)
    plan.assume(pps=plan.scale(3000, 20_000), shape="steady", ramp=0)
    plan.knobs["seconds"] = 4 * length
    make = plan.pick(floods.syn_flood, floods.ack_flood, floods.udp_flood, reflection.drawn_amplification)
    flood = make(plan)
    pauses = np.cumsum([0, *gap * plan.rng.uniform(1, 1.1, 3)]).tolist()
    pulses = [
        flood.cropped(number * length, (number + 1) * length).delayed(_LEAD_SECONDS + number * length + pause)
        for number, pause in enumerate(pauses)
    ]
    site = _site(plan, flood.labels[0].vector, 4 * length + pauses[-1], (60, 200))
    return EvasionParts(overlay(*pulses), site)


def _slow_ramp(plan: Plan) -> EvasionParts:
    """From next to nothing, by equal steps or by equal factors."""
    vector, seconds = plan.pick(*_HEADERS), plan.knobs.get("seconds", _HOUR)
    progress = np.minimum(
        (np.arange(PACE_STEPS) + 0.5) / PACE_STEPS * seconds / (plan.knobs.get("ramp") or seconds), 1
    )
    level, pps = plan.pick((progress, 500), (1000 ** (progress - 1), 2000))
    pace = Pace(plan.rng, plan.knobs.get("pps", pps), seconds, level, ((0, seconds),))
    check_size(pace.packets)
    site = _site(plan, vector, seconds, (30, 60))
    rows = _copied(plan, pace, vector, site) if plan.chance(0.5) else _randomised(plan, pace, vector)
    plan.assume(seconds=seconds)  # or the scene is cut to the budget
    return _with_site(plan, rows, pace, vector, site)


def _crowd_flood(plan: Plan) -> EvasionParts:
    """It begins with a rush of real visitors, and sends fewer packets than they do."""
    crowd_pps = plan.scale(4000, 10_000)
    plan.assume(pps=crowd_pps * plan.rng.uniform(0.3, 1), seconds=8, shape="steady", ramp=2, victim="answers")
    seconds, port = plan.knobs["seconds"], plan.port(443, 80)
    check_size(crowd_pps * seconds)
    rush = _new_plan(plan, pps=crowd_pps, seconds=seconds + 2, opening="cold", ramp=2, port=port)
    crowd = ORDINARY["flash-crowd"].scene(rush, free_target=False).delayed(_LEAD_SECONDS)
    site = overlay(_site(plan, "syn-flood", seconds, (100, 500)), crowd)
    vector = plan.pick("syn-flood", "ack-flood", "http-flood")
    if vector == "http-flood":
        plan.assume(port=port)
        return EvasionParts(exhaustion.http_flood(plan).delayed(_LEAD_SECONDS), site)
    pace = _steady(plan)
    return _with_site(plan, _copied(plan, pace, vector, crowd), pace, vector, site)


def _decoy_flood(plan: Plan) -> EvasionParts:
    """Bursts at more hosts than the meter has lanes, each enough for an incident; then the real flood."""
    vector, pace = plan.pick(*_HEADERS), _steady(plan)
    site = _site(plan, vector, pace.seconds)
    parts = _with_site(plan, _randomised(plan, pace, vector), pace, vector, site)
    return parts._replace(decoys=(_decoys(plan).delayed(_LEAD_SECONDS - _DECOY_SECONDS),))


def _decoys(plan: Plan) -> Scene:
    rng, spread = plan.rng, Plan(plan.rng, _DECOY_RANGES[plan.target.version], {})
    hosts = connect(spread, np.sort(rng.uniform(0, _DECOY_SECONDS, _DECOYS)), TCP, 0, port=80).inbound
    rows = np.repeat(hosts, _DECOY_PACKETS)
    rows["time"] += rng.uniform(0, _DECOY_BURST_SECONDS, len(rows))
    rows["source_high"], rows["source_low"] = peer_addresses(plan, len(rows))
    put(rows, source_port=any_ports(plan, len(rows)), tcp_flags=SYN, options_length=0)
    bursts = rows["time"].reshape(_DECOYS, _DECOY_PACKETS)
    addresses = hosts[["destination_high", "destination_low"]].tolist()
    labels = tuple(
        Label(network_of(high, low, 0), float(times.min()), float(times.max()), "syn-flood")
        for (high, low), times in zip(addresses, bursts, strict=True)
    )
    seconds = _DECOY_SECONDS + _DECOY_BURST_SECONDS
    spread.assume(seconds=seconds)
    pace = Pace(rng, 0, seconds, np.ones(PACE_STEPS), ((0, seconds),))
    return replace(spread.scene([rows], pace), labels=labels)


EVASIONS = {
    "random-flood": Evasion("Random sizes, ports, TTLs and windows", _random_flood),
    "mimic-flood": Evasion("The sizes, ports, TTLs and windows of the site's own packets", _mimic_flood),
    "short-pulses": Evasion(
        "Pulses of under a second, less than a minute apart", lambda plan: _pulses(plan, (0.05, 1), (3, 50))
    ),
    "distant-pulses": Evasion(
        "Pulses more than a minute apart", lambda plan: _pulses(plan, (0.2, 3), (65, 200))
    ),
    "slow-ramp": Evasion("A flood that grows for an hour", _slow_ramp),
    "crowd-flood": Evasion("A flood that hides in a flash crowd", _crowd_flood),
    "decoy-flood": Evasion("A flood after bursts at thousands of other hosts", _decoy_flood),
}
