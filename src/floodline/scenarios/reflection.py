"""Answers to requests that were forged in the target's name."""

from dataclasses import dataclass

import numpy as np

from floodline.scenarios.contents import Names
from floodline.scenarios.floods import refusals, refusing
from floodline.scenarios.flows import Flows, any_ports, connect, syn_fields, unreachable
from floodline.scenarios.packets import MTU, UDP_HEADER, expanded, fragmented, join_packets, put
from floodline.scenarios.plan import Pace, Plan, Span
from floodline.scenarios.scene import Scene
from floodline.traffic.record import ACK, RST, SYN, TCP, UDP
from floodline.traffic.services import AMPLIFIERS, SESSION_PORTS

_ANY, _TXT = 255, 16


@dataclass(frozen=True, slots=True)
class Reply:
    sizes: Span  # bytes of UDP payload in one datagram
    datagrams: Span = (1, 1)  # for one request


# Typical of each service's largest answer, not exact.
REPLIES = {
    "ard": Reply((32, 1006)),
    "bacnet": Reply((20, 1476)),
    "chargen": Reply((200, 7000)),
    "cldap": Reply((900, 3600)),
    "coap": Reply((20, 1200)),
    "dhdiscover": Reply((580, 900)),
    "dns": Reply((100, 4096)),
    "echo": Reply((64, 1400)),
    "ipmi": Reply((20, 60)),
    "isakmp": Reply((40, 450), (1, 5)),
    "jenkins": Reply((130, 260)),
    "l2tp": Reply((90, 140), (1, 5)),
    "mdns": Reply((60, 1400)),
    "memcached": Reply((1400, 1400), (2, 700)),
    "mssql": Reply((100, 900)),
    "natpmp": Reply((12, 16)),
    "netbios": Reply((120, 450)),
    "ntp": Reply((440, 440), (1, 100)),
    "openvpn": Reply((14, 26), (2, 6)),
    "plex": Reply((52, 290)),
    "portmap": Reply((120, 1400)),
    "qotd": Reply((50, 512)),
    "rdp": Reply((1232, 1232), (3, 5)),
    "rip": Reply((24, 504), (1, 10)),
    "sentinel": Reply((1000, 1472)),
    "sip": Reply((320, 900), (1, 8)),
    "slp": Reply((60, 8000)),
    "snmp": Reply((60, 6000)),
    "ssdp": Reply((230, 420), (3, 16)),
    "steam": Reply((90, 1400)),
    "stun": Reply((56, 120)),
    "tftp": Reply((20, 516), (1, 6)),
    "tp240": Reply((36, 1184), (20, 1000)),
    "ubiquiti": Reply((56, 210)),
    "wsd": Reply((600, 2500)),
    "xdmcp": Reply((25, 90)),
}
_UNLISTED = Reply((100, 3000), (1, 6))
_COMMON = ("dns", "dns", "dns", "ntp", "ntp", "cldap", "ssdp", "snmp", "memcached", "chargen", "wsd")


def drawn_amplification(plan: Plan) -> Scene:
    return amplification(plan, plan.pick(plan.pick(*_COMMON), plan.pick(*REPLIES, *[None] * 10)))


def amplification(plan: Plan, service: str | None) -> Scene:
    """With no service, the answers come from a port that is on no list."""
    rng, reply = plan.rng, REPLIES[service] if service else _UNLISTED
    ports = [port for port, name in AMPLIFIERS.items() if name == service]
    port = plan.pick(*ports or np.setdiff1d(rng.integers(1025, 65536, 8), list(AMPLIFIERS)))
    kinds = plan.count(1, 300)  # of reflector, each with its own answer
    largest = rng.uniform(*reply.sizes)
    if plan.chance(0.3):  # chosen to fit in one packet, or the later fragments were filtered on the way
        largest = min(largest, MTU - plan.ip_header - UDP_HEADER)
    smallest = max(reply.sizes[0], largest * rng.random())
    sizes = rng.uniform(min(smallest, largest), largest, kinds).round().astype(np.int64)
    datagrams = plan.scale(*reply.datagrams) * rng.uniform(0.5, 1.2, kinds)
    bursts = np.maximum(datagrams, 1).round().astype(np.int64)
    usual = plan.zipf_choices(1000, kinds, 1)

    pace = plan.attack_pace((30 if sizes[usual].mean() > 900 else 300, 1e6))
    pieces = np.ceil(sizes / (MTU - plan.ip_header - UDP_HEADER))
    bursts = np.minimum(bursts, max(1, int(pace.packets / 200)) if plan.one_in == 1 else 1)
    flows = _reflected(plan, pace, UDP, port, float((bursts * pieces)[usual].mean()))
    kind = usual[flows.inbound["source_low"] % 997]
    flows.inbound["payload_length"] = sizes[kind]
    if service != "dns" and plan.chance(0.3):  # each answer has a size of its own
        flows.inbound["payload_length"] = rng.uniform(sizes.min(), sizes.max() + 1, len(kind))
    if service == "dns":
        answers = Names(plan, kinds, 1, hosts=plan.count(1, 3)).answers(plan.pick(_ANY, _ANY, _TXT), sizes)
        put(flows.inbound, **answers.fields(kind))

    dead = flows.inbound["source_low"] % 991 < 991 * plan.pick(0, plan.scale(0.003, 0.15))
    dead &= dead.mean() < 0.3
    flow, place = expanded(bursts[kind] * ~dead)
    rows = flows.towards(flow, flows.start[flow] + place * plan.scale(1e-5, 1e-3))
    parts = [
        fragmented(rows, plan.ip_header, rng),
        unreachable(plan, flows.inbound.compress(dead), plan.count(8, 60)),
        *refusing(plan, flows, pace, plan.victim()),
    ]
    return plan.scene(parts, pace, f"{service}-amplification" if service else "udp-flood")


def syn_ack_reflection(plan: Plan) -> Scene:
    """Servers repeat a SYN-ACK until they give up, or until the victim resets the connection."""
    pace, resets = plan.attack_pace((200, 1e6)), plan.victim() != "silent"
    share = plan.pick(1, plan.scale(0.01, 1)) * resets
    delays = [delay for delay in (1, 3, 7, 15)[: plan.pick(0, 2, 3, 4)] if delay < pace.seconds / 2]
    port = plan.pick(80, 443, 443, plan.pick(22, 25, 53, 179, 7547), None)
    flows = _reflected(plan, pace, TCP, port, 1 + len(delays) * (1 - share))
    rows = put(flows.inbound, tcp_flags=SYN | ACK)
    put(rows, **syn_fields(flows, np.arange(len(rows))))
    if plan.chance(0.6):  # a bare SYN is answered with one option
        rows["options_length"] = 4
    closed = plan.rng.random(len(rows)) < plan.pick(0, plan.scale(0.005, 0.25))
    rows[closed] = put(rows.compress(closed), tcp_flags=RST | ACK, window=0, options_length=0)
    reset = plan.rng.random(len(rows)) < share
    waiting = np.flatnonzero(~reset & ~closed)
    repeats = join_packets([flows.towards(waiting, flows.start[waiting] + delay) for delay in delays])
    reaction = refusals(plan, flows, np.flatnonzero(reset))
    return plan.scene([rows, repeats, reaction], pace, "syn-ack-reflection")


def _reflected(plan: Plan, pace: Pace, protocol: int, service_port: int | None, packets_each: float) -> Flows:
    """One flow entry for each forged request. With no service port, web and other servers are mixed."""
    times = pace.arrivals(packets_each)
    one_port = "port" in plan.knobs or plan.chance(0.4)
    port = plan.port(80, 443, 53, 0, 0, service_port or 0) if one_port else any_ports(plan, len(times))
    may_be_one = protocol == UDP and pace.pps > (5000 if service_port in SESSION_PORTS else 800)
    reflectors, skew = plan.sources(1 if may_be_one else 5, 20_000), plan.pick(0, 0.4, 0.9)
    peer_port = service_port or plan.rng.choice([80, 80, 443, 443, 443, 22, 8080], len(times))
    return connect(plan, times, protocol, reflectors, port=port, peer_port=peer_port, skew=skew)
