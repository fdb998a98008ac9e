"""What notifications say.

They leave out the evidence. It can quote names chosen by the attacker, which a chat program would turn
into links however they were escaped.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from floodline.detection.results import Incident
from floodline.detection.severity import Severity
from floodline.detection.words import (
    duration,
    hosts_in_words,
    largest_vector,
    size_in_words,
    size_label,
    vectors_in_words,
)
from floodline.rules.words import in_words, network_in_words

_VERBS = {"start": "started", "rise": "grew", "update": "changed", "end": "ended"}
_TONES = {  # gravest first
    "start": "failure",
    "rise": "failure",
    "update": "warning",
    "trouble": "warning",
    "end": "success",
}
_DIGEST_LINES = 20


@dataclass(frozen=True, slots=True)
class Message:
    kind: str  # an event's name, "rise" for a higher severity, or "trouble"
    title: str
    body: str
    line: str  # that stands for it in a digest
    severity: Severity = Severity.CRITICAL  # the gravest get those lines
    size: float = float("inf")  # and among equals the largest

    @property
    def tone(self) -> str:
        """As Apprise names it."""
        return _TONES[self.kind]


def about_incident(kind: str, incident: Incident) -> Message:
    target, severity = network_in_words(incident.target), incident.severity
    place = f"from {incident.sender} to {target}" if incident.sender else f"on {target}"
    news = (
        f"Flood {place} grew to {severity}"
        if kind == "rise"
        else f"{severity.title()} flood {place} {_VERBS[kind]}"
    )
    title, size = f"{news}: {largest_vector(incident)}", size_in_words(incident)
    hosts = hosts_in_words(incident)
    lines = [
        f"Severity: {severity}",
        f"Vectors: {vectors_in_words(incident)}",
        f"{size_label(incident)}: {size}",
        *([f"Hosts: {hosts}"] if hosts else []),
        f"Sources: about {incident.sources:,}",
        f"Start: {incident.start:%Y-%m-%d %H:%M:%S} UTC",
        *([f"Lasted: {duration(incident.end - incident.start)}"] if kind == "end" else []),
        *(f"Suggested rule: {in_words(rule.rule)}" for rule in incident.filter.rules if kind != "end"),
        f"Incident: {incident.id}",
    ]
    return Message(kind, title, "\n".join(lines), f"{title}, {size}", severity, incident.peak_pps)


def about_trouble(sentence: str) -> Message:
    return Message("trouble", "Floodline sensor notice", sentence, sentence)


def digest(messages: Sequence[Message]) -> Message:
    """One message that stands for all of them."""
    if len(messages) == 1:
        return messages[0]
    counts = Counter(message.kind for message in messages)
    critical = Counter(message.kind for message in messages if message.severity == Severity.CRITICAL)
    parts = [
        f"{counts[kind]:,} {verb}" + (f" ({critical[kind]:,} critical)" if critical[kind] else "")
        for kind, verb in _VERBS.items()
        if counts[kind]
    ]
    topics = [f"Floods: {', '.join(parts)}"] if parts else []
    topics += [f"Sensor notices: {counts['trouble']:,}"] if counts["trouble"] else []
    weights = [(message.severity.rank, message.size) for message in messages]
    gravest = sorted(range(len(messages)), key=weights.__getitem__, reverse=True)[:_DIGEST_LINES]
    lines = [messages[place].line for place in sorted(gravest)]
    if more := len(messages) - len(lines):
        lines.append(f"and {more:,} more: see floodline incidents")
    title = ". ".join(topics)
    return Message(next(kind for kind in _TONES if counts[kind]), title, "\n".join(lines), title)
