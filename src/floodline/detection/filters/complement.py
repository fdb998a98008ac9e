"""A randomised flood has nothing in common, but the ordinary traffic has: rules that match all but that."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from floodline.detection.filters.ordinary import OrdinarySample
from floodline.detection.samples import commonest
from floodline.rules.match import matches
from floodline.rules.rule import Ranges, Rule
from floodline.traffic.record import SYN

BARE_SYN_LENGTH = {4: 40, 6: 60}  # no operating system sends a SYN without options
_LONGEST_SYN_OPTIONS = 32
_MOST_PORTS = 4  # each gap costs a switch up to 16 flows
_SERVED = 0.99  # of the ordinary traffic that the rule matches; the rest is stray probes
_TOP = 0xFFFF


def rules_around(rule: Rule, ordinary: OrdinarySample, conditions: Collection[str]) -> Iterator[Rule]:
    """The rule without the lengths of clients' SYNs, and without the ports that the sample shows in use."""
    if "lengths" in conditions and rule.flags_set == SYN and not rule.lengths:
        bare = BARE_SYN_LENGTH[rule.destination.version]
        yield replace(rule, lengths=((0, bare), (bare + _LONGEST_SYN_OPTIONS + 1, _TOP)))
    is_open = "destination_ports" in conditions and not rule.destination_ports
    if is_open and (ports := _served_ports(rule, ordinary)):
        yield replace(rule, destination_ports=_all_but(ports))


def _served_ports(rule: Rule, ordinary: OrdinarySample) -> list[int]:
    hit = matches(rule, ordinary.rows)
    rows = ordinary.rows.compress(hit)
    rows["weight"] = ordinary.cost[hit]
    ports, shares = commonest(rows, "destination_port")
    ports = ports[: min(int(np.searchsorted(np.cumsum(shares), _SERVED)) + 1, _MOST_PORTS)].tolist()
    # A port with one peer may be the target's end of a flow that it opened, and the next will differ.
    return [
        port for port in ports if len(np.unique(rows["source_low"][rows["destination_port"] == port])) > 1
    ]


def _all_but(ports: list[int]) -> Ranges:
    edges = [-1, *sorted(ports), _TOP + 1]
    return tuple((low + 1, high - 1) for low, high in pairwise(edges) if high - low > 1)
