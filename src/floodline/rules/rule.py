"""The neutral rule: what it matches and what is done, in no back end's words."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from floodline.traffic.addresses import Network

Ranges: TypeAlias = tuple[tuple[int, int], ...]  # inclusive; a value in any of them matches


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    """A packet matches when it meets every condition that is set.

    Ports, flags, windows and ICMP types need their protocol, and never match a later fragment.
    """

    destination: Network
    sources: tuple[Network, ...] = ()
    protocol: int | None = None
    source_ports: Ranges = ()
    destination_ports: Ranges = ()
    flags_set: int = 0
    flags_clear: int = 0
    windows: Ranges = ()
    icmp_types: Ranges = ()
    lengths: Ranges = ()  # of the whole IP packet, with its header
    ttls: Ranges = ()
    fragment: Literal["none", "first", "later", "any"] | None = None  # "any" is first or later
    limit_pps: int | None = None  # None drops every match
