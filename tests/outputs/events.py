"""Made-up events, and waiting for what they cause."""

import time

from floodline.detection.results import Event, Vector
from tests.views.examples import incident


def event(name, target="192.0.2.10", vectors=None, **changes):
    if vectors:
        changes["vectors"] = tuple(Vector(vector, 1 / len(vectors)) for vector in vectors)
    return Event(name, incident(target, **changes))


def until(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []
