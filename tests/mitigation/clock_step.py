"""A step of the wall clock, as this process sees it. The machine's clock is left alone."""

import time

from floodline.rules.rule import Remedy
from floodline.store.entries import Entry
from tests.mitigation.rig import guards


def admitted_before_a_step(rule, backend, seconds, step, monkeypatch):
    """An action with so many seconds left, which was on its way to the back end when the clock stepped."""
    clock, now = time.time, time.time()
    entry = Entry(number=1, backend="it", remedy=Remedy.FILTER, rule=rule, expires=now + seconds)
    action = guards().admit(entry, backend, now)
    monkeypatch.setattr(time, "time", lambda: clock() + step)
    return action
