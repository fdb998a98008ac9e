"""What detection reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from floodline.rules.rule import Rule
from floodline.traffic.addresses import Address, Network
from floodline.traffic.record import InputSummary


@dataclass(frozen=True, slots=True)
class Vector:
    name: str
    share: float  # of the attack's packets


@dataclass(frozen=True, slots=True)
class Effect:
    """What a rule or a filter matches. Collateral is None where no ordinary traffic was seen."""

    attack_share: float
    collateral: float | None  # share of the target's ordinary packets
    connection_collateral: float | None  # share of its ordinary new connections


@dataclass(frozen=True, slots=True)
class FilterRule(Effect):
    rule: Rule
    bpf: str


@dataclass(frozen=True, slots=True)
class Filter(Effect):
    rules: tuple[FilterRule, ...]
    bpf: str  # a tcpdump expression for all the rules together


@dataclass(frozen=True, slots=True)
class Timeline:
    """Packets a second to the target, in equal steps from before the incident until after it."""

    start: datetime
    step_seconds: int
    attack_pps: tuple[float, ...]
    other_pps: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Ingress:
    exporter: str
    interface: int | None
    share: float  # of the attack's packets


@dataclass(frozen=True, slots=True)
class Incident:
    id: str
    target: Network
    start: datetime  # all times are in UTC
    detected: datetime
    end: datetime
    vectors: tuple[Vector, ...]  # largest first
    peak_pps: int
    peak_bps: int
    sources: int  # distinct addresses, estimated
    confidence: float
    evidence: tuple[str, ...]  # sentences; they can quote names taken from the traffic
    filter: Filter
    timeline: Timeline
    ingress: tuple[Ingress, ...] = ()  # largest first; known from flow exports
    sender: Address | None = None  # for a flood that leaves the protected prefixes: who sends the most
    top_sources: tuple[tuple[Address, float], ...] = ()  # with their shares of the attack, largest first
    # Where a language that was asked for cannot say `filter`: the best that it can say
    other_filters: Mapping[str, Filter] = field(default_factory=dict, hash=False)

    def filter_in(self, language: str) -> Filter:
        return self.other_filters.get(language, self.filter)


@dataclass(frozen=True, slots=True)
class Event:
    """News of an incident. Its `id` stays the same from its start to its end."""

    name: Literal["start", "update", "end"]
    incident: Incident


@dataclass(frozen=True, slots=True)
class Detection:
    input: InputSummary
    incidents: tuple[Incident, ...]  # by start
