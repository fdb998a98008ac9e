"""One object that publishes to all the outputs. Any thread may call it, but only one may reload."""

import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from floodline.config.settings import OutputSettings
from floodline.detection.document import event_document
from floodline.detection.results import Event, Severity
from floodline.health import Health
from floodline.outputs.delivery import DeliveryQueue
from floodline.outputs.files import LineFile, eve_document
from floodline.outputs.hook import BanPolicy, Hook
from floodline.outputs.notifier import Message, Notifier, about_incident, about_trouble
from floodline.outputs.script import Script
from floodline.traffic.addresses import Network

_STOP_SECONDS = 2  # for files and notifications


class _ChangeFilter:
    """Picks the events that say something new, of the incidents that reach a severity."""

    def __init__(self) -> None:
        self._reported: dict[str, tuple[Severity, set[object]]] = {}  # with the vectors and targets

    def kind_of(self, event: Event, floor: Severity) -> str | None:
        """The kind of message to send, if any. Vectors or targets that alternate are reported once."""
        incident = event.incident
        reported = self._reported.pop(incident.id, None)
        if not reported and not incident.severity.reaches(floor):
            return None
        if event.name == "end":
            return "end"
        severity, known = reported or (incident.severity, set())
        outline = {incident.target, *(vector.name for vector in incident.vectors)}
        has_risen = not severity.reaches(incident.severity)
        self._reported[incident.id] = incident.severity if has_risen else severity, known | outline
        if not reported:
            return "start"
        return "rise" if has_risen else "update" if outline - known else None


class Outputs:
    """Given a `state` folder, it notes the script's bans there, and lifts those that a crash left.

    The script is never called to ban a host of a `spared` prefix.
    """

    def __init__(
        self, settings: OutputSettings, state: Path | None = None, spared: Sequence[Network] = ()
    ) -> None:
        self._settings = OutputSettings()
        self._json_lines: LineFile | None = None
        self._eve: LineFile | None = None
        self._notifiers: dict[str, Notifier] = {}
        self._hook = Hook(state / "script-bans.json" if state else None)
        self._eve_filter, self._notify_filter = _ChangeFilter(), _ChangeFilter()
        self._lock = threading.Lock()  # never held while waiting for anything
        self.reload(settings, spared)

    def reload(self, settings: OutputSettings, spared: Sequence[Network] = ()) -> None:
        """Unchanged outputs keep their queues and bans. After an InputError, nothing has changed."""
        json_lines, eve = self._json_lines, self._eve
        if settings.json_lines != self._settings.json_lines:
            json_lines = LineFile(settings.json_lines, event_document) if settings.json_lines else None
        if settings.eve != self._settings.eve:
            eve = LineFile(settings.eve, eve_document) if settings.eve else None
        notifiers = {
            url: self._notifiers.get(url) or Notifier(url, number)
            for number, url in enumerate(settings.notify, 1)
        }
        script = Script(settings.script, settings.script_timeout) if settings.script else None
        if script:
            script.check()

        before = {self._json_lines, self._eve, *self._notifiers.values()}
        with self._lock:
            self._settings, self._notifiers = settings, notifiers
            self._json_lines, self._eve = json_lines, eve
            self._hook.use(script, BanPolicy(settings.script_severity, settings.script_outgoing, spared))
        for url, notifier in notifiers.items():
            notifier.renumber(settings.notify.index(url) + 1)
        for retired in before - {json_lines, eve, *notifiers.values()}:
            if retired:
                retired.finish()

    def publish(self, event: Event) -> None:
        with self._lock:
            if self._json_lines:
                self._json_lines.publish(event)
            self._hook.publish(event)
            if self._eve_filter.kind_of(event, Severity.MINOR) and self._eve:
                self._eve.publish(event)
            kind = self._notify_filter.kind_of(event, self._settings.notify_severity)
            if kind and self._notifiers:
                self._notify(about_incident(kind, event.incident))

    def alert(self, sentence: str) -> None:
        """Send a notification about Floodline itself, not about an incident."""
        self._notify(about_trouble(sentence))

    def health(self) -> Health:
        counts: dict[str, int] = {}
        troubles: dict[str, str] = {}
        for name, queue in self._queues().items():
            health = queue.health()
            counts |= {f"{name}_{what}": number for what, number in health.counts.items()}
            troubles |= {f"{name}_{what}": sentence for what, sentence in health.troubles.items()}
        return Health(counts, troubles)

    def close(self, seconds: float | None = None) -> None:
        """Lift the script's bans, and let the receivers take what is waiting, for `seconds` if given."""
        start, others = time.monotonic(), set(self._queues().values()) - {self._hook}
        with self._lock:
            for queue in self._hook, *others:
                queue.finish()
        for queue in others:
            queue.wait(start + (_STOP_SECONDS if seconds is None else seconds))
        if seconds is None:
            self._hook.wait_for_unbans(self._settings.script_stop_timeout)
        else:
            self._hook.wait(start + seconds)

    def _queues(self) -> dict[str, DeliveryQueue[Any]]:
        queues = {
            "json_lines": self._json_lines,
            "eve": self._eve,
            "script": self._hook if self._settings.script or self._hook.has_bans else None,
            **{f"notify_{notifier.number}": notifier for notifier in self._notifiers.values()},
        }
        return {name: queue for name, queue in queues.items() if queue}

    def _notify(self, message: Message) -> None:
        for notifier in self._notifiers.values():
            notifier.send(message)
