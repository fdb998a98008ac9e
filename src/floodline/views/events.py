"""An incident's events, as lines for a log or a terminal."""

from floodline.detection.results import Event
from floodline.detection.words import is_brief, size_in_words
from floodline.rules.words import in_words, network_in_words
from floodline.views import wording
from floodline.views.text import printable

_VERBS = {"start": "FLOOD", "update": "still", "end": "over "}


def event_line(event: Event) -> str:
    incident = event.incident
    time = incident.detected if event.name == "start" else incident.end
    vectors = " + ".join(vector.name for vector in incident.vectors)
    facts = [incident.severity, vectors, size_in_words(incident)]
    if event.name != "start" and not is_brief(incident):
        facts.append(wording.duration(incident.end - incident.start))
    sender = f" from {incident.sender}" if incident.sender else ""
    lines = [
        f"{wording.moment(time)}Z {_VERBS[event.name]} {network_in_words(incident.target)}{sender}: "
        f"{', '.join(facts)} [{incident.id}]"
    ]
    if event.name == "start":
        lines += [f"  {sentence}" for sentence in incident.evidence[:1]]
        lines += [f"  Filter: {in_words(rule.rule)}" for rule in incident.filter.rules]
    return "\n".join(map(printable, lines))
