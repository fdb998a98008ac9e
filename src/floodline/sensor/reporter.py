"""Everything slow, on threads beside the detector. An event is stored before anybody hears of it."""

import logging
import time
from collections.abc import Callable, Iterable
from threading import Condition, Thread
from typing import NamedTuple

from floodline.detection.results import Event, ObservationEvent
from floodline.health import Health
from floodline.outputs.outputs import Outputs
from floodline.store.database import StoreError
from floodline.store.store import Store

log = logging.getLogger(__name__)

_MOST_WAITING = 10_000
_MOST_OBSERVATIONS = _MOST_WAITING // 2  # so that scans leave room for floods
_MOST_FAILED = 100  # chores that are tried again
_RETRY_SECONDS = 5
_LOOK_SECONDS = 1
_LOSS_SECONDS = 600  # for which a lost database is a trouble
_LOSS = (
    "The state's database was deleted or replaced while the sensor ran. The open incidents are stored "
    "again, but past incidents and marks may be lost"
)


class _Chore(NamedTuple):
    key: object
    do: Callable[[Store], object]


class _Worker:
    """Does work in order, on a thread of its own. Work with the key of some that is waiting replaces it."""

    def __init__(self, name: str, do: Callable[[list[object]], None]) -> None:
        self.dropped = 0
        self._do, self._waiting = do, dict[object, object]()
        self._changed, self._is_closing = Condition(), False
        self._thread = Thread(target=self._run, name=f"floodline-{name}", daemon=True)
        self._thread.start()

    def add(self, key: object, work: object, room: int = _MOST_WAITING) -> None:
        with self._changed:
            if len(self._waiting) < room or key in self._waiting:
                self._waiting[key] = work
                self._changed.notify()
            else:
                self.dropped += 1

    def close(self, seconds: float) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        self._thread.join(seconds)

    def _run(self) -> None:
        is_last = False
        while not is_last:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closing, _LOOK_SECONDS)
                work, self._waiting, is_last = list(self._waiting.values()), {}, self._is_closing
            self._do(work)


class Reporter:
    def __init__(
        self,
        store: Store,
        outputs: Outputs,
        on_event: Callable[[Event], None],
        on_observation: Callable[[ObservationEvent], None] = lambda event: None,
    ) -> None:
        self.outputs = outputs
        self._store, self._on_event, self._on_observation = store, on_event, on_observation
        self._unsaved: dict[str, Event] = {}  # the latest of each incident
        self._open: dict[str, Event] = {}  # the same, to store again if the database is lost
        self._unsaved_observations: dict[str, ObservationEvent] = {}
        self._lost_at: float | None = None
        self._failed: dict[object, tuple[_Chore, str]] = {}  # by key, with the cause; the latest last
        self._retried_at = time.monotonic()
        self._trouble: str | None = None
        self._failures = 0
        store.on_loss(self._restore)
        self._teller = _Worker("teller", self._tell)
        self._keeper = _Worker("keeper", self._keep)

    def report(self, events: Iterable[Event]) -> None:
        # Ends go last, so that a host keeps its ban when an incident on its prefix takes over from its own.
        for event in sorted(events, key=lambda event: event.name == "end"):
            self._keeper.add((event.incident.id, event.name), event)

    def observe(self, events: Iterable[ObservationEvent]) -> None:
        """They are stored and told, and reach no output."""
        for event in events:
            self._keeper.add((event.observation.id, event.name), event, _MOST_OBSERVATIONS)

    def save(self, key: object, chore: Callable[[Store], None]) -> None:
        self._keeper.add(key, _Chore(key, chore))

    def warn(self, sentence: str, *, notify: bool = True) -> None:
        self._teller.add(sentence, sentence)
        if notify:
            self.outputs.alert(sentence)

    def health(self) -> Health:
        counts = {"failures": self._failures, "dropped": self._keeper.dropped + self._teller.dropped}
        troubles = {"store": self._trouble} if self._trouble else {}
        if (lost_at := self._lost_at) and time.monotonic() - lost_at < _LOSS_SECONDS:
            troubles[f"lost {lost_at}"] = _LOSS  # each loss is news
        return Health(counts, troubles)

    def close(self) -> None:
        self._keeper.close(10)
        self._teller.close(2)
        self.outputs.close()

    def _keep(self, work: list[object]) -> None:
        events = [item for item in work if isinstance(item, Event)]
        self._unsaved |= {event.incident.id: event for event in events}
        for event in events:
            self._open[event.incident.id] = event
            if event.name == "end":
                del self._open[event.incident.id]
        self._try(_Chore("check", Store.check))
        self._record()
        for event in events:  # even if the disk is full: the operator must hear of a flood
            self._teller.add((event.incident.id, event.name), event)
            try:
                self.outputs.publish(event)
            except Exception as error:  # noqa: BLE001 (such as no room for another thread)
                self.warn(f"An event could not be sent to the outputs: {error!r}", notify=False)
        self._retry()
        for chore in work:
            if isinstance(chore, _Chore):
                self._try(chore)
        self._record()  # pruning may have made room
        self._keep_observations([item for item in work if isinstance(item, ObservationEvent)])

    def _keep_observations(self, events: list[ObservationEvent]) -> None:
        def record(store: Store) -> None:
            store.observe(unsaved.values())
            unsaved.clear()

        unsaved = self._unsaved_observations
        unsaved |= {event.observation.id: event for event in events}
        if events:
            self._try(_Chore("observations", record))
        while len(unsaved) > _MOST_OBSERVATIONS:
            del unsaved[next(iter(unsaved))]
        for event in events:
            self._teller.add((event.observation.id, event.name), event, _MOST_OBSERVATIONS)

    def _restore(self) -> None:
        self._store.record(list(self._open.values()))
        self._lost_at = time.monotonic()

    def _retry(self) -> None:
        """Some chores never come again by themselves. One at a time, since each may wait for a lock."""
        if self._failed and time.monotonic() - self._retried_at >= _RETRY_SECONDS:
            self._try(next(iter(self._failed.values()))[0])
            self._retried_at = time.monotonic()

    def _record(self) -> None:
        def record(store: Store) -> None:
            store.record(list(self._unsaved.values()))
            self._unsaved.clear()

        if self._unsaved:
            self._try(_Chore("events", record))
        while len(self._unsaved) > _MOST_WAITING:
            del self._unsaved[next(iter(self._unsaved))]

    def _try(self, chore: _Chore) -> None:
        """The trouble lasts until each chore that failed has succeeded."""
        self._failed.pop(chore.key, None)
        try:
            chore.do(self._store)
        except Exception as error:  # noqa: BLE001 (if this thread died, nobody would hear of a flood again)
            cause = error if isinstance(error, StoreError) else f"The state could not be saved: {error!r}"
            self._failed[chore.key] = chore, f"{cause}; detection goes on"
            self._failures += 1
        if len(self._failed) > _MOST_FAILED:
            del self._failed[next(iter(self._failed))]
        self._trouble = next((sentence for _, sentence in reversed(self._failed.values())), None)

    def _tell(self, news: list[object]) -> None:
        for item in news:
            try:
                if isinstance(item, Event):
                    self._on_event(item)
                elif isinstance(item, ObservationEvent):
                    self._on_observation(item)
                else:
                    log.warning("%s", item)
            except Exception as error:  # noqa: BLE001 (the caller's fault must not silence later events)
                log.warning("An event could not be passed on: %s", error)
