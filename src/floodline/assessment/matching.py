"""Which incident found which flood, and which incidents are false."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from floodline.assessment.recordings import LabelledFlood
from floodline.assessment.results import Finding, FloodOutcome
from floodline.detection.results import Incident
from floodline.detection.vectors import vector_family
from floodline.traffic.addresses import Network, contains, overlaps

_SLACK_SECONDS = 2  # labels are not exact, and flow records are counted by the second
_SLACK_BITS = 2  # a spread attack need not reach the edges of its prefix


@dataclass(slots=True)
class Expected:
    """A flood as one lens shows it. Times are seconds since the epoch, and infinite where not known."""

    flood: LabelledFlood
    start: float
    end: float
    first_packet: float | None = None  # to its target
    samples: int = 0

    def overlaps(self, incident: Incident) -> bool:
        return (
            overlaps(self.flood.target, incident.target)
            and incident.start.timestamp() <= self.end + _SLACK_SECONDS
            and self.start - _SLACK_SECONDS <= max(incident.end, incident.detected).timestamp()
        )

    def explains(self, incident: Incident) -> bool:
        """An alarm that was raised before the flood, or for other traffic around it, stays false."""
        is_inside = contains(self.flood.target, incident.target)
        return (
            self.overlaps(incident)
            and incident.detected.timestamp() >= self.start - _SLACK_SECONDS
            and (is_inside or self.is_on_target(incident) or self.is_named_by(incident))
        )

    def is_on_target(self, incident: Incident) -> bool:
        named, target = incident.target, self.flood.target
        if 1 in (named.num_addresses, target.num_addresses):
            return named == target
        return abs(named.prefixlen - target.prefixlen) <= _SLACK_BITS

    def has_vector(self, vector: str) -> bool:
        return not self.flood.vectors or bool({vector, vector_family(vector)} & {*self.flood.vectors})

    def is_named_by(self, incident: Incident) -> bool:
        return any(self.has_vector(vector.name) for vector in incident.vectors)


def match(
    expected: Sequence[Expected], incidents: Sequence[Incident], ignored: Sequence[Network], since: float
) -> tuple[tuple[Finding, ...], tuple[Incident, ...]]:
    """The floods' findings and the false incidents, for a detector that started at a time."""
    true: list[Incident] = []
    false: list[Incident] = []
    for incident in incidents:
        if any(flood.explains(incident) for flood in expected):
            true.append(incident)
        elif not any(contains(network, incident.target) for network in ignored):
            false.append(incident)
    findings = (
        _finding(flood, expected, true, since) for flood in expected if flood.end > since or flood.samples
    )
    return tuple(findings), tuple(false)


def _finding(one: Expected, expected: Sequence[Expected], true: Sequence[Incident], since: float) -> Finding:
    candidates = [(_outcome(one, expected, incident), incident) for incident in filter(one.overlaps, true)]
    if not candidates:
        return Finding(one.flood, "missed", None, None, one.samples)
    rank = get_args(FloodOutcome).index
    outcome, incident = min(candidates, key=lambda pair: (rank(pair[0]), pair[1].detected))
    detected = incident.detected.timestamp()
    start = max(one.start, since, one.first_packet or detected)
    return Finding(one.flood, outcome, incident, round(max(detected - start, 0), 3), one.samples)


def _outcome(one: Expected, expected: Sequence[Expected], incident: Incident) -> FloodOutcome:
    """Of several floods on one target, any may be the incident's main vector."""
    if not one.is_on_target(incident):
        return "wrong-target"
    main = incident.vectors[0].name if incident.vectors else "unknown"
    is_main_labelled = any(flood.overlaps(incident) and flood.has_vector(main) for flood in expected)
    return "found" if is_main_labelled and one.is_named_by(incident) else "wrong-vector"
