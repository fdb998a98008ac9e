"""Incidents that were open when the last run died. One that goes on keeps its id and its start."""

from collections.abc import Iterable
from dataclasses import replace

from floodline.detection.detector import HOLD
from floodline.detection.results import Event, Incident
from floodline.traffic.addresses import meet


class Carryover:
    def __init__(self, left_open: Iterable[Incident], now: int) -> None:
        self._waiting, self._until = list(left_open), now + HOLD
        self._earlier: dict[str, Incident] = {}  # by the id that the detector gave

    def joined(self, events: Iterable[Event], now: int) -> list[Event]:
        """The events with their history, and an end for each old incident that has not come back."""
        told = [self._join(event) for event in events]
        if now >= self._until:
            told += [Event("end", each) for each in self._waiting]
            self._waiting.clear()
        return told

    def _join(self, event: Event) -> Event:
        new = event.incident
        on_its_target = (each for each in self._waiting if meet(each.target, new.target))
        if event.name == "start" and (found := next(on_its_target, None)):
            self._waiting.remove(found)
            self._earlier[new.id] = found
        old = self._earlier.pop(new.id, None) if event.name == "end" else self._earlier.get(new.id)
        if not old:
            return event
        peaks = {"peak_pps": max(old.peak_pps, new.peak_pps), "peak_bps": max(old.peak_bps, new.peak_bps)}
        return Event(event.name, replace(new, id=old.id, start=old.start, detected=old.detected, **peaks))  # type: ignore[arg-type]
