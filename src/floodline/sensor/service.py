"""The sensor's loop: live inputs through the detector, and its news to the reporter.

Nothing here waits for a disk or a receiver.
"""

import secrets
import select
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import get_args, get_type_hints

from floodline.config.settings import Settings
from floodline.detection.detector import Detector
from floodline.detection.results import Event, Incident, Observation, ObservationEvent
from floodline.detection.scoring.judge import Judges, judges_for
from floodline.detection.tracking.events import IncidentEvents
from floodline.detection.tracking.states import Reason
from floodline.errors import InputError
from floodline.feedback.recorder import SAVE_SECONDS
from floodline.feedback.shapes import Shapes
from floodline.health import Health, Troubles, report_alive
from floodline.measure.state import NO_OUTGOING, OUTGOING
from floodline.outputs.outputs import Outputs
from floodline.rules.words import network_in_words
from floodline.sensor.busiest import busiest_targets
from floodline.sensor.clock import Clock
from floodline.sensor.feedback import Feedback
from floodline.sensor.inputs.ordering import TimeOrder
from floodline.sensor.inputs.registry import TEMPLATES, Inputs
from floodline.sensor.inputs.source import LiveInput
from floodline.sensor.recovery import Carryover
from floodline.sensor.reporter import Reporter
from floodline.sensor.samples import PacketSamples
from floodline.sensor.status import Status, late_exporters
from floodline.store.ledger import Ledger
from floodline.store.place import default_state_folder
from floodline.store.store import Store
from floodline.traffic.addresses import Network
from floodline.traffic.record import SECOND

_LONGEST_WAIT_MS = 20
_IN_FLIGHT = 40_000_000  # nanoseconds that a packet may lie in the kernel's ring
_BUSY_SECONDS = 0.015  # a turn that took longer has left more to read
_NOTABLE_STEP = SECOND // 2
_PREFIXES_NAMED = 4
_OBSERVED_KINDS = get_args(get_type_hints(Observation)["kind"])


class Sensor:
    """`cleanup` closes what it opens. `load` reads the settings, at the start and at each reload."""

    def __init__(
        self,
        load: Callable[[], Settings],
        on_event: Callable[[Event], None],
        cleanup: ExitStack,
        *sources: LiveInput,
        on_observation: Callable[[ObservationEvent], None] = lambda event: None,
    ) -> None:
        self._load = load
        self._settings = self._first_settings = settings = load()
        self._counts = dict.fromkeys(("packets", "incidents", "reloads"), 0)
        self._own_troubles: dict[str, str] = {}
        self._open: dict[str, Incident] = {}  # in the clock's time
        # By kind. All are there from the start, so that the first of a kind shows as a rise in the metrics.
        self._observed = {name: Counter(dict.fromkeys(_OBSERVED_KINDS, 0)) for name in ("start", "end")}
        self._clock = clock = Clock()
        self._started, self._told_offset, self._told_pause = clock.now(), clock.offset, clock.pause
        self.status = Status(self._started / SECOND, {}, ())

        self.console = settings.console
        self.folder = folder = settings.state or default_state_folder()
        store = cleanup.enter_context(closing(Store(folder)))
        self._ledger = cleanup.enter_context(closing(Ledger(folder, writing=False)))
        self.inputs = Inputs(settings, store, clock, cleanup, *sources)
        self._feedback = Feedback(folder, store, cleanup, clock)
        judge, flow_judge = self._feedback.in_force(settings.model, self._judges(settings))
        self._shapes = Shapes(store, folder, cleanup)
        # A seed that nobody knows, so that no sender can aim at one bucket.
        self._detector = Detector(
            judge,
            flow_judge=flow_judge,
            novelty=self._shapes.novelty,
            observer=self._feedback.recorder,
            ports=self.inputs.ports,
            seed=secrets.randbits(63),
        )
        self._order = TimeOrder(self._started)
        self.protected = self.inputs.protected(settings)
        self._configure_detector()
        self._detector.meter.restore(store.baselines(), self._started)
        self._detector.wait_until(self._started)  # loads the kernels
        self._events = IncidentEvents(self._detector)
        self._carryover = Carryover(store.open_incidents(), clock.now())
        self._samples = PacketSamples(settings.history.sample_packets)
        outputs = Outputs(settings.outputs, folder, settings.mitigation.never_mitigate)
        self._reporter = cleanup.enter_context(closing(Reporter(store, outputs, on_event, on_observation)))
        self._reporter.save("left open", Store.end_observations)
        self._troubles = Troubles()
        if settings.outputs.metrics:
            from floodline.sensor.metrics import MetricsServer

            cleanup.enter_context(closing(MetricsServer(settings.outputs.metrics, lambda: self.status)))

    def run(self, stop: threading.Event, reload: threading.Event) -> None:
        chores = {
            self._take_stock: 0.5,
            self._save_what_was_learned: 10,
            self._ask_what_is_shielded: 2,
            self._keep_windows: SAVE_SECONDS,
            self._follow_addresses: 1,
            self._prune: 3600,
            report_alive: 1,
        }
        due = dict.fromkeys(chores, 0.0)
        self._clock.notice_pauses()
        try:
            while not stop.is_set():
                self._turn()
                if reload.is_set():
                    reload.clear()
                    self._reload()
                for chore, seconds in chores.items():
                    if time.monotonic() >= due[chore]:
                        due[chore] = time.monotonic() + seconds
                        chore()
        finally:
            self._save_what_was_learned()
        self._report(self._detector.finish(), self._clock.now())
        self._keep_windows()
        self._save_samples(self._clock.now())

    def _turn(self) -> None:
        sources, waiting = self.inputs.sources, select.poll()
        for source in sources:
            for descriptor in source.descriptors():
                waiting.register(descriptor, select.POLLIN)
        waiting.poll(_LONGEST_WAIT_MS)
        now, start, ended = self._clock.now(), time.monotonic(), []
        for batch in self._order.merged(source.read(now) for source in sources):
            ended += self._detector.feed(batch)
            self._samples.take(batch, now, self._clock.offset)
        is_busy = time.monotonic() - start > _BUSY_SECONDS
        if not is_busy:
            self._order.pass_until(now - _IN_FLIGHT)
            ended += self._detector.wait_until(now - _IN_FLIGHT)
        self._report(ended, now)
        self._tell_of_clock()
        if not is_busy:  # a turn costs the same for few rows as for many
            time.sleep(min(source.pause for source in sources))

    def _report(self, ended: list[Incident], now: int) -> None:
        events = self._carryover.joined(self._events.news(ended), now)
        for event in events:
            self._samples.follow(event, now)
            self._counts["incidents"] += event.name == "start"
            self._open[event.incident.id] = event.incident
            if event.name == "end":
                del self._open[event.incident.id]
        self._publish(events)
        self._feedback.recorder.follow(events)
        for news in self._detector.take_observations():
            self._observed[news.name][news.observation.kind] += 1
            in_wall_time = self._clock.observation_in_wall_time(news.observation)
            self._reporter.observe([ObservationEvent(news.name, in_wall_time)])

    def _publish(self, events: Iterable[Event]) -> None:
        self._reporter.report(Event(event.name, self._clock.in_wall_time(event.incident)) for event in events)

    def _tell_of_clock(self) -> None:
        clock = self._clock
        if abs(step := clock.offset - self._told_offset) >= _NOTABLE_STEP:
            self._told_offset = clock.offset
            # At once, or what is stored would look stale, or like the future, to the enforcer.
            self._publish(Event("update", incident) for incident in self._open.values())
            way = "forward" if step > 0 else "back"
            self._reporter.warn(
                f"The clock was set {way} by {abs(step) / SECOND:,.0f} s; incidents go on under the new time",
                notify=False,
            )
        if clock.pause != self._told_pause:
            start, end = self._told_pause = clock.pause
            self._reporter.warn(
                f"The sensor stood still for {(end - start) / SECOND:,.0f} s, and may have missed traffic",
                notify=False,
            )

    def _take_stock(self) -> None:
        if news := self._feedback.swap(self._detector.judge_with):
            self._reporter.warn(news, notify=False)
        self._counts["packets"] = self._detector.target_packets
        self._counts["late_rows"] = self._order.late
        late = late_exporters(self._detector.meter.delays())
        parts = {source.name: source.health() for source in self.inputs.sources} | {
            "detector": Health(dict(self._counts), self._own_troubles | late),
            "model": self._feedback.health(),
            "store": self._reporter.health(),
            "outputs": self._reporter.outputs.health(),
        }
        busiest = (
            busiest_targets(self._detector.meter, self.protected, self._clock.now())
            if self.console.listen
            else ()
        )
        begun, ended = self._observed["start"], self._observed["end"]
        self.status = Status(
            (self._started + self._clock.offset) / SECOND,
            parts,
            tuple(map(self._clock.in_wall_time, self._open.values())),
            busiest,
            self._feedback.model_name,
            open_observations={kind: count - ended[kind] for kind, count in begun.items()},
            observations=dict(begun),
            suppressed=dict.fromkeys(map(str, Reason), 0) | self._detector.suppressed,
        )
        for sentence in self._troubles.news(parts, time.monotonic()):
            self._reporter.warn(sentence)
        self._save_samples(self._clock.now())

    def _keep_windows(self) -> None:
        self._reporter.save("windows", self._feedback.keep)

    def _save_samples(self, now: int) -> None:
        for name, pcap in self._samples.grown(now):
            self._reporter.save((name, "sample"), partial(Store.save_sample, incident_id=name, pcap=pcap))

    def _save_what_was_learned(self) -> None:
        self._reporter.save("baselines", partial(Store.save_baselines, rows=self._detector.meter.baselines()))
        self._shapes.save(self._reporter)
        if decoder := self.inputs.decoder:
            self._reporter.save(TEMPLATES, partial(Store.keep, name=TEMPLATES, data=decoder.saved()))

    def _ask_what_is_shielded(self) -> None:
        def ask(store: Store) -> None:
            self._detector.keep_open(self._ledger.shielded())

        if self._open and self._settings.mitigation.languages:
            self._reporter.save("shielded", ask)
        else:
            self._detector.keep_open(())

    def _prune(self) -> None:
        before = datetime.now(UTC) - timedelta(days=self._settings.history.days)
        self._reporter.save("prune", partial(Store.prune, before=before))
        self._reporter.save("prune windows", partial(self._feedback.prune, before=before))

    def _follow_addresses(self) -> None:
        """Say any change of what is protected. One between some and all is worth a notification."""
        before, protected = self.protected, self.inputs.protected(self._settings)
        if protected != before and set(protected) != set(before):
            self.protected = protected
            self._configure_detector()
            self._reporter.warn(
                f"Now watching for floods on {targets_in_words(protected)}, "
                f"instead of {targets_in_words(before)}",
                notify=not (before and protected),
            )

    def _configure_detector(self) -> None:
        settings = self._settings
        self._detector.protect(self.protected, outgoing=OUTGOING if settings.outgoing else NO_OUTGOING)
        self._detector.describe_with(settings.severity.floors, settings.mitigation.languages)

    def _judges(self, settings: Settings) -> Judges:
        judges = judges_for(settings.model, has_every_packet=not self.inputs.collector)
        for judge in (judges[0], judges[1]):
            if judge:
                judge.model.warm_up()
        return judges

    def _reload(self) -> None:
        """All of the new settings or none, and the detector keeps what it knows."""
        try:
            settings = self._load()
            if fixed := _needing_a_restart(self._first_settings, settings):
                raise InputError(f"a change of {', '.join(fixed)} needs a restart")
            judges = self._judges(settings)
            self.inputs.adopt(settings)
            self._reporter.outputs.reload(settings.outputs, settings.mitigation.never_mitigate)
        except InputError as error:
            self.inputs.adopt(self._settings)
            refusal = f"The new settings were refused, and the old ones stay: {error}"
            self._own_troubles = {f"settings {time.time()}": refusal}  # each refusal is news
            return
        self._own_troubles = {}
        self._settings, self._samples.most_packets = settings, settings.history.sample_packets
        self._detector.judge_with(*self._feedback.in_force(settings.model, judges))
        self._follow_addresses()
        self._configure_detector()
        self._counts["reloads"] += 1
        self._reporter.warn("Reloaded the settings", notify=False)


def targets_in_words(protected: tuple[Network, ...]) -> str:
    named = [network_in_words(prefix) for prefix in protected[:_PREFIXES_NAMED]]
    more = f" and {len(protected) - len(named):,} more" * (len(protected) > len(named))
    return (", ".join(named) or "every destination") + more


def _needing_a_restart(old: Settings, new: Settings) -> list[str]:
    def fixed(settings: Settings) -> dict[str, object]:
        return {
            "state": settings.state,
            "capture.interfaces": settings.capture.interfaces,
            "collector.listen": settings.collector.listen,
            "outputs.metrics": settings.outputs.metrics,
            "console": settings.console,
        }

    return [name for name, value in fixed(new).items() if value != fixed(old)[name]]
