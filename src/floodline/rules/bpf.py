"""Rules as one tcpdump expression.

What the language does, and this module works around:

- `and` and `or` bind equally, so every mixed group gets parentheses.
- `tcp[...]` and `icmp[...]` see only IPv4, and `port` does not look behind an IPv6 fragment header.
- `vlan`, `mpls` and `pppoes` shift the offsets of all the text after them, parentheses or not. So finished
  expressions must never be joined with `or`: render their rules together instead.

IPv6 packets with an extension header other than one fragment header match only by address, length and TTL.
To stay short, `fragment="none"` leaves out whole IPv6 packets that carry a fragment header all the same.
libpcap 1.10's optimiser miscompiles a rare set of overlapping rules; `tcpdump -O` turns it off.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from floodline.rules.rule import Ranges, Rule
from floodline.traffic.addresses import Network
from floodline.traffic.record import ICMP, ICMPV6, MPLS_LABEL, PPPOE_SESSION, TCP, UDP, VLAN_TAG

NOTHING = "less 0"  # an empty expression would match every packet

_PROTOCOLS = {
    4: {ICMP: "icmp", TCP: "tcp", UDP: "udp"},
    6: {ICMPV6: "icmp6", TCP: "tcp", UDP: "udp"},
}
_FLAGS = ("tcp-fin", "tcp-syn", "tcp-rst", "tcp-push", "tcp-ack", "tcp-urg", "tcp-ece", "tcp-cwr")
_STEPS = {"vlan": VLAN_TAG, "mpls": MPLS_LABEL, "pppoes": PPPOE_SESSION}
_FLAGS_AT, _WINDOW_AT = 13, 14
_IPV6_HEADER, _FRAGMENT_HEADER = 40, 8
_IPV6_OFFSET_ZERO = ("ip6[6] = 44", "ip6[42:2] & 0xfff8 = 0")  # a first fragment, or the only one
_FRAGMENTS: dict[int, dict[str, tuple[str, ...]]] = {
    4: {
        "none": ("ip[6:2] & 0x3fff = 0",),
        "first": ("ip[6:2] & 0x3fff = 0x2000",),
        "later": ("ip[6:2] & 0x1fff != 0",),
        "any": ("ip[6:2] & 0x3fff != 0",),
    },
    6: {
        "none": ("ip6[6] != 44",),
        "first": ("ip6[6] = 44", "ip6[42:2] & 0xfff9 = 1"),
        "later": ("ip6[6] = 44", "ip6[42:2] & 0xfff8 != 0"),
        "any": ("ip6[6] = 44", "ip6[42:2] & 0xfff9 != 0"),
    },
}

_Term: TypeAlias = "str | _Group"
_Layers: TypeAlias = tuple[str, ...]  # the keywords that step over a wrapping, outermost first


@dataclass(frozen=True, slots=True)
class _Group:
    operator: str
    terms: tuple[_Term, ...]

    def __str__(self) -> str:
        return f" {self.operator} ".join(
            term if isinstance(term, str) else f"({term})" for term in self.terms
        )


def to_bpf(rules: Sequence[Rule], wrappings: Collection[int] = (0,)) -> str:
    """An expression for the packets that any of the rules matches, behind the `covered` wrappings."""
    if not rules:
        return NOTHING
    by_destination: dict[Network, list[_Term]] = defaultdict(list)
    for rule in sorted(rules, key=_reach):
        by_destination[rule.destination].append(_all(*_conditions(rule)))
    by_conditions: dict[_Term, list[_Term]] = defaultdict(list)
    for destination, alternatives in by_destination.items():
        by_conditions[_any(*alternatives)].append(_address("dst", destination))
    body = _any(*(_all(_any(*destinations), shared) for shared, destinations in by_conditions.items()))
    return str(_behind([_layers(wrapping) for wrapping in covered(wrappings)], body))


def covered(wrappings: Collection[int]) -> list[int]:
    """Those of the record's `wrapping` values that one expression can match, shallowest first.

    An expression can only step inwards, so each must extend the one before: VLAN alone and MPLS alone
    do not go together. The largest such set is chosen.
    """
    stacks = {_layers(wrapping): wrapping for wrapping in sorted(wrappings or (0,))}
    chains = ([stacks[outer] for outer in stacks if inner[: len(outer)] == outer] for inner in stacks)
    return max(chains, key=len)


def wrappings_in(expression: str) -> list[int]:
    """The wrappings behind which an expression from `to_bpf` matches."""
    wrapping, found = 0, set()
    for word in re.findall(r"vlan|mpls|pppoes|dst", expression):
        if word == "dst":
            found.add(wrapping)
        else:
            wrapping += _STEPS[word]
    return sorted(found)


def _reach(rule: Rule) -> tuple[bool, bool]:
    """Reading past the end of a cut packet rejects it outright, so rules that read further come later."""
    reads_flags = bool(rule.flags_set or rule.flags_clear or rule.windows)
    return reads_flags, bool(rule.source_ports or rule.destination_ports or rule.icmp_types)


def _conditions(rule: Rule) -> Iterator[_Term]:
    version = rule.destination.version
    ip, length, ttl = ("ip", "ip[2:2]", "ip[8]") if version == 4 else ("ip6", "ip6[4:2] + 40", "ip6[7]")

    reads_transport = any(_reach(rule))
    if reads_transport:
        _check_protocol(rule)
        yield _all(*_ipv4_transport(rule)) if version == 4 else _ipv6_transport(rule)
    elif rule.protocol is not None:
        yield _PROTOCOLS[version].get(rule.protocol, f"{ip} proto {rule.protocol}")
    elif not (rule.fragment or rule.lengths or rule.ttls):
        yield ip  # an address alone also matches ARP

    if rule.fragment and not (version == 6 and reads_transport and rule.fragment != "later"):
        yield from _FRAGMENTS[version][rule.fragment]
    yield from _within(length, rule.lengths)
    yield from _within(ttl, rule.ttls)
    # Last, because libpcap 1.10's optimiser loses alternatives that begin with the same IPv6 prefix.
    if rule.sources:
        yield _any(*(_address("src", source) for source in rule.sources))


def _check_protocol(rule: Rule) -> None:
    name = _PROTOCOLS[rule.destination.version].get(rule.protocol or 0, "")
    if (
        ((rule.source_ports or rule.destination_ports) and name not in ("tcp", "udp"))
        or ((rule.flags_set or rule.flags_clear or rule.windows) and name != "tcp")
        or (rule.icmp_types and not name.startswith("icmp"))
    ):
        raise ValueError(f"ports, flags, windows and ICMP types need their protocol: {rule}")


def _ipv4_transport(rule: Rule) -> Iterator[_Term]:
    """Each of these implies its protocol, and that the packet is no later fragment."""
    yield from _ports(rule)
    yield from _flags("tcp[tcpflags]", rule)
    yield from _within(f"tcp[{_WINDOW_AT}:2]", rule.windows)
    yield from _within("icmp[icmptype]", rule.icmp_types)


def _ipv6_transport(rule: Rule) -> _Term:
    """The transport header follows the IPv6 header, or the fragment header of a first fragment."""
    whole = _all(*(list(_ports(rule)) or [f"ip6[6] = {rule.protocol}"]), *_ipv6_fields(rule, _IPV6_HEADER))
    start = _IPV6_HEADER + _FRAGMENT_HEADER
    first = _all(
        *(_FRAGMENTS[6]["first"] if rule.fragment else _IPV6_OFFSET_ZERO),
        f"ip6[{_IPV6_HEADER}] = {rule.protocol}",
        *_within(f"ip6[{start}:2]", rule.source_ports),
        *_within(f"ip6[{start + 2}:2]", rule.destination_ports),
        *_ipv6_fields(rule, start),
    )
    if rule.fragment is None:
        return _any(whole, first)
    return whole if rule.fragment == "none" else first


def _ipv6_fields(rule: Rule, start: int) -> Iterator[_Term]:
    yield from _flags(f"ip6[{start + _FLAGS_AT}]", rule)
    yield from _within(f"ip6[{start + _WINDOW_AT}:2]", rule.windows)
    yield from _within(f"ip6[{start}]", rule.icmp_types)


def _ports(rule: Rule) -> Iterator[_Term]:
    protocol = "tcp" if rule.protocol == TCP else "udp"
    for side, ranges in (("src", rule.source_ports), ("dst", rule.destination_ports)):
        if ranges:
            ports = (f"port {low}" if low == high else f"portrange {low}-{high}" for low, high in ranges)
            yield _any(*(f"{protocol} {side} {port}" for port in ports))


def _flags(field: str, rule: Rule) -> Iterator[_Term]:
    if examined := rule.flags_set | rule.flags_clear:
        yield f"{field} & {_flag_mask(examined)} = {_flag_mask(rule.flags_set)}"


def _flag_mask(bits: int) -> str:
    names = [name for bit, name in enumerate(_FLAGS) if bits >> bit & 1]
    return f"({'|'.join(names)})" if len(names) > 1 else "".join(names) or "0"


def _within(field: str, ranges: Ranges) -> Iterator[_Term]:
    if ranges:
        yield _any(*(_between(field, low, high) for low, high in ranges))


def _between(field: str, low: int, high: int) -> _Term:
    if low == high:
        return f"{field} = {low}"
    if high == 0xFFFF and "+" not in field:  # the field holds no more
        return f"{field} >= {low}"
    return _all(f"{field} >= {low}", f"{field} <= {high}") if low else f"{field} <= {high}"


def _address(side: str, network: Network) -> str:
    return f"{side} host {network.network_address}" if network.num_addresses == 1 else f"{side} net {network}"


def _layers(wrapping: int) -> _Layers:
    sessions, rest = divmod(wrapping, PPPOE_SESSION)
    labels, tags = divmod(rest, MPLS_LABEL)
    return ("vlan",) * (tags // VLAN_TAG) + ("pppoes",) * sessions + ("mpls",) * labels


def _behind(stacks: Sequence[_Layers], body: _Term, depth: int = 0) -> _Term:
    here, *deeper = stacks
    return _all(*here[depth:], _any(body, _behind(deeper, body, len(here))) if deeper else body)


def _all(*terms: _Term) -> _Term:
    return _group("and", terms)


def _any(*terms: _Term) -> _Term:
    return _group("or", dict.fromkeys(terms))


def _group(operator: str, terms: Iterable[_Term]) -> _Term:
    flat: list[_Term] = []
    for term in terms:
        flat += term.terms if isinstance(term, _Group) and term.operator == operator else [term]
    return flat[0] if len(flat) == 1 else _Group(operator, tuple(flat))
