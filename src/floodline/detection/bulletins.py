"""News of incidents while they last: one start, updates, and one end for each."""

from collections.abc import Iterable
from dataclasses import dataclass

from floodline.detection.detector import Detector
from floodline.detection.episode import Episode
from floodline.detection.results import Event, Incident
from floodline.traffic.record import SECOND

_SOONEST, _LATEST = SECOND, 5 * SECOND  # between updates, which grow rarer as an incident ages
_MOST_UPDATES_AT_ONCE = 10  # describing one takes milliseconds, and packets are waiting


@dataclass(slots=True)
class _Told:
    incident: Incident
    at: int
    ended: int
    outline: tuple[object, ...]  # a change in this is told at once


class Bulletins:
    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._told: dict[str, _Told] = {}

    def news(self, ended: Iterable[Incident]) -> list[Event]:
        """What has changed since the last call. `ended` is what the detector has returned since then."""
        events = []
        for incident in ended:
            if not self._told.pop(incident.id, None):
                events.append(Event("start", incident))
            events.append(Event("end", incident))
        episodes = self._detector.open_episodes()
        for absorbed in self._told.keys() - {episode.id for episode in episodes}:
            events.append(Event("end", self._told.pop(absorbed).incident))
        due = sorted(filter(self._is_due, episodes), key=lambda episode: self._told[episode.id].at)
        events += [
            Event("start", self._tell(episode)) for episode in episodes if episode.id not in self._told
        ]
        return events + [Event("update", self._tell(episode)) for episode in due[:_MOST_UPDATES_AT_ONCE]]

    def _is_due(self, episode: Episode) -> bool:
        if not (told := self._told.get(episode.id)):
            return False
        now = self._detector.meter.now
        pause = min(max((now - episode.detected) // 2, _SOONEST), _LATEST)
        is_reshaped = self._outline(episode) != told.outline
        return now > told.at and (is_reshaped or (episode.ended > told.ended and now - told.at >= pause))

    def _tell(self, episode: Episode) -> Incident:
        incident = self._detector.so_far(episode)
        self._told[incident.id] = _Told(
            incident, self._detector.meter.now, episode.ended, self._outline(episode)
        )
        return incident

    def _outline(self, episode: Episode) -> tuple[object, ...]:
        """The severity is a quick guess here, as the true one needs a whole description."""
        strands = episode.strands
        pps = sum(strand.peak_packets - strand.ordinary_pps for strand in strands)
        bps = sum((strand.peak_packets - strand.ordinary_pps) * strand.mean_bits for strand in strands)
        return (
            episode.target,
            len({strand.kind for strand in strands}),
            self._detector.floors.severity_of(pps, bps),
        )
