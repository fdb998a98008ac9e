"""Scans, outages and the like: for a terminal, a log and as plain data."""

import textwrap
from collections.abc import Iterator, Sequence

from typer import style

from floodline.detection.document import observation_document
from floodline.detection.results import Observation, ObservationEvent
from floodline.rules.words import network_in_words
from floodline.views import wording
from floodline.views.text import printable

MOST_LISTED = 10


def observation_list(
    observations: Sequence[Observation], total: int, width: int, going_on: Sequence[str] = ()
) -> Iterator[str]:
    """`going_on` holds the IDs of those that are open."""
    yield style(f"{wording.counted(total, 'observation')}, with no rule or alarm:", bold=True)
    for observation in observations:
        lasted = (
            "open"
            if observation.id in going_on
            else f"for {wording.duration(observation.end - observation.start)}"
        )
        target, start = network_in_words(observation.target), wording.moment(observation.start)
        heading = f"{observation.kind} {target}, {start} UTC, {lasted}"
        yield from textwrap.wrap(heading, width, initial_indent="  ", subsequent_indent="    ")
        for sentence in map(printable, observation.evidence):
            yield from textwrap.wrap(sentence, width, initial_indent="    • ", subsequent_indent="      ")


def observation_line(event: ObservationEvent) -> str:
    seen = event.observation
    if event.name == "start":
        time, news = seen.start, "; ".join(seen.evidence[:1])
    else:
        time, news = seen.end, f"over after {wording.duration(seen.end - seen.start)}"
    target = network_in_words(seen.target)
    return printable(f"{wording.moment(time)}Z note  {target}: {seen.kind}, {news} [{seen.id}]")


def observation_event_document(event: ObservationEvent) -> dict[str, object]:
    return {"event": f"observation-{event.name}", **observation_document(event.observation)}
