"""What notifications say.

They leave out the evidence. It can quote names chosen by the attacker, which a chat program would turn
into links however they were escaped.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from floodline.detection.results import Event
from floodline.respond.outputs.words import largest_vector, vectors_in_words
from floodline.rules.words import in_words, network_in_words

_VERBS = {"start": "started", "update": "changed", "end": "ended"}
_TONES = {"start": "failure", "update": "warning", "trouble": "warning", "end": "success"}  # gravest first
_DIGEST_LINES = 20


@dataclass(frozen=True, slots=True)
class Message:
    kind: str  # an event's name, or "trouble"
    title: str
    body: str
    line: str  # that stands for it in a digest
    size: float  # the largest get those lines

    @property
    def tone(self) -> str:
        """As Apprise names it."""
        return _TONES[self.kind]


def about_event(event: Event) -> Message:
    incident, verb = event.incident, _VERBS[event.name]
    target = network_in_words(incident.target)
    place = f"from {incident.sender} to {target}" if incident.sender else f"on {target}"
    title = f"Flood {place} {verb}: {largest_vector(incident)}"
    peak = f"{incident.peak_pps:,} packets/s, {incident.peak_bps / 1e6:,.1f} Mbit/s"
    lasted = timedelta(seconds=round((incident.end - incident.start).total_seconds()))
    lines = [
        f"Vectors: {vectors_in_words(incident)}",
        f"Peak: {peak}",
        f"Sources: about {incident.sources:,}",
        f"Start: {incident.start:%Y-%m-%d %H:%M:%S} UTC",
        *([f"Lasted: {lasted}"] if event.name == "end" else []),
        *(f"Suggested rule: {in_words(each.rule)}" for each in incident.filter.rules if event.name != "end"),
        f"Incident: {incident.id}",
    ]
    return Message(event.name, title, "\n".join(lines), f"{title}, {peak}", incident.peak_pps)


def about_trouble(sentence: str) -> Message:
    return Message("trouble", "Floodline sensor notice", sentence, sentence, float("inf"))


def digest(messages: Sequence[Message]) -> Message:
    """One message that stands for all of them."""
    if len(messages) == 1:
        return messages[0]
    counts = Counter(message.kind for message in messages)
    parts = [f"{counts[kind]:,} {verb}" for kind, verb in _VERBS.items() if counts[kind]]
    topics = [f"Floods: {', '.join(parts)}"] if parts else []
    topics += [f"Sensor notices: {counts['trouble']:,}"] if counts["trouble"] else []
    largest = sorted(range(len(messages)), key=lambda place: -messages[place].size)[:_DIGEST_LINES]
    lines = [messages[place].line for place in sorted(largest)]
    if more := len(messages) - len(lines):
        lines.append(f"and {more:,} more: see floodline incidents")
    title = ". ".join(topics)
    return Message(next(kind for kind in _TONES if counts[kind]), title, "\n".join(lines), title, 0)
