"""What the table of the nftables back end holds. Pure text.

The parts of an action end in its number, and the rest is shared. An action works only while its `lease` set
has its one element, which the kernel removes on time.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from floodline.rules.languages import InexpressibleError
from floodline.rules.nftables import (
    BEFORE_REASSEMBLY,
    IP,
    VITAL_ICMP,
    alternatives,
    prefixes,
    range_condition,
    verdict,
)
from floodline.rules.rule import Action, Remedy, Rule
from floodline.traffic.addresses import Network
from floodline.traffic.record import ACK, FIN, PSH, RST, SYN, TCP

# Connections that the proxy opened need connection tracking to translate their sequence numbers for as long
# as they last. It runs only while some rule needs it, so this chain, which no packet enters, stays.
KEEP_PROXIED = "keep_proxied"
HOOKS = ("prerouting", "input", "forward")
_EXCEPTIONS = {"trusted": "saddr", "spared": "daddr"}
EXCEPTION_SETS = tuple(f"{name}_{ip}" for name in _EXCEPTIONS for ip in IP.values())
_HEADERS = {4: 40, 6: 60}  # bytes of IP and TCP


class TablePart(NamedTuple):
    kind: str
    lines: Sequence[str] = ()


def action_parts(action: Action, seconds: float, mtu: int) -> dict[str, TablePart]:
    number, rule = action.number, action.rule
    left = max(round(seconds * 1000), 1)  # milliseconds; 0 would mean for ever
    timeout = f"{left // 86_400_000}d{left % 86_400_000}ms"
    lease = f"elements = {{ ipv{rule.destination.version} timeout {timeout} }}"
    parts = {
        f"lease_{number}": TablePart("set", ["type nf_proto; flags timeout;", lease]),
        f"matched_{number}": TablePart("counter"),
    }
    if action.remedy is Remedy.SYN_PROXY:
        return parts | _proxy_parts(number, rule, mtu)
    then = f"meta nfproto @lease_{number} counter name matched_{number} {verdict(rule)}"
    return parts | {
        f"verdict_{number}": TablePart("chain", [then]),
        f"match_{number}": TablePart(
            "chain", [f"{match} jump verdict_{number}" for match in alternatives(rule)]
        ),
    }


def _proxy_parts(number: int, rule: Rule, mtu: int) -> dict[str, TablePart]:
    """SYNs are answered with cookies, and leave no state. A bare ACK that returns one opens the connection.

    The kernel drops any other packet that is shown to the proxy, and a connection from before may be unknown
    to connection tracking. So the proxy sees only bare ACKs, and each only once: a repeat is let through.
    """
    if rule.protocol not in (None, TCP) or rule.flags_set & (ACK | RST | FIN) or rule.flags_clear & SYN:
        raise InexpressibleError("the SYN proxy needs a rule that matches TCP SYNs")
    version = rule.destination.version
    syns = replace(
        rule, protocol=TCP, flags_set=rule.flags_set | SYN, flags_clear=rule.flags_clear | ACK | RST | FIN
    )
    bare_acks = Rule(
        destination=rule.destination,
        sources=rule.sources,
        protocol=TCP,
        destination_ports=rule.destination_ports,
        flags_set=ACK,
        flags_clear=SYN | RST | FIN | PSH,
    )
    # Without timestamps, which SACK and window scaling depend on: recent Linux servers reject the timestamp
    # that the proxy echoes in its handshake, and connections stall.
    proxy = f"synproxy mss {mtu - _HEADERS[version]}"
    leased, ack = f"meta nfproto @lease_{number}", "tcp sequence . tcp ackseq"
    # The proxy cannot work in front of a port forward, and stands aside at the first sign of one.
    translated = [
        f"ct status dnat meta l4proto tcp ct original {IP[version]} daddr {rule.destination}",
        *range_condition("ct original proto-dst", rule.destination_ports),
        f"add @aside_{number} {{ meta nfproto }}",
    ]
    untracking = f"{leased} meta nfproto != @aside_{number} notrack"
    answering = f"ct state untracked {leased} counter name matched_{number} {proxy}"
    checking = f"ct state invalid,new {leased} jump cookie_{number}"
    return {
        KEEP_PROXIED: TablePart("chain", ["meta l4proto tcp synproxy"]),
        f"aside_{number}": TablePart("set", ["type nf_proto; size 2; flags dynamic;"]),
        f"tried_{number}": TablePart(
            "set", [f"typeof {ack}; size 65535; flags dynamic,timeout; timeout 3m;"]
        ),
        f"match_{number}": TablePart("chain", [f"{match} {untracking}" for match in alternatives(syns)]),
        f"cookie_{number}": TablePart(
            "chain",
            [
                f"{ack} @tried_{number} return",
                f"add @tried_{number} {{ {ack} }}",
                f"meta l4proto tcp {proxy}",
            ],
        ),
        f"proxy_{number}": TablePart(
            "chain",
            [
                " ".join(translated),
                *(f"{match} {answering}" for match in alternatives(syns)),
                *(f"{match} {checking}" for match in alternatives(bare_acks)),
            ],
        ),
    }


def exception_parts(sources: Sequence[Network], hosts: Sequence[Network]) -> dict[str, TablePart]:
    parts = {}
    for name, networks in zip(_EXCEPTIONS, (sources, hosts), strict=True):
        for version, ip in IP.items():
            members = ", ".join(prefixes(networks, version))
            elements = [f"elements = {{ {members} }}"] if members else []
            parts[f"{name}_{ip}"] = TablePart("set", [f"type ipv{version}_addr; flags interval;", *elements])
    return parts


def hook_parts(names: Collection[str]) -> Mapping[str, TablePart]:
    """The chains that lead to the actions among these parts. After `accept`, other tables can still drop."""
    exceptions = [
        f"{ip} {field} @{name}_{ip} accept" for name, field in _EXCEPTIONS.items() for ip in IP.values()
    ]
    matches, proxies = (
        [
            f"jump {name}"
            for name in sorted(names, key=lambda name: (len(name), name))
            if name.startswith(role)
        ]
        for role in ("match_", "proxy_")
    )
    early, *late = HOOKS
    parts = {early: TablePart("chain", [BEFORE_REASSEMBLY, *VITAL_ICMP, *exceptions, *matches])}
    for hook in late if proxies else ():
        heading = f"type filter hook {hook} priority -10; policy accept;"
        parts[hook] = TablePart("chain", [heading, *exceptions, *proxies])
    return parts
