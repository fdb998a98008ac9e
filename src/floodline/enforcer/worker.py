"""One back end, worked from a thread of its own so that a slow one holds up nobody else."""

import time
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from functools import partial

from floodline.detection.results import LONGEST_DELAY_SECONDS
from floodline.enforcer.backends.backend import Backend, BackendError, Installed
from floodline.enforcer.policy import PEAK_SECONDS, Counter
from floodline.errors import InputError
from floodline.rules.rule import Action
from floodline.traffic.addresses import Network

_BUSY_PAUSE, _IDLE_PAUSE = 1, 5  # seconds between readings
_ROUND_SECONDS = 3  # then what is done is read back, and newer wishes get their turn
_SHORTEST_READING = 0.5


@dataclass(frozen=True, slots=True)
class Order:
    """All that the back end should have, the most urgent first."""

    actions: Mapping[int, Action] = field(default_factory=dict)
    sources: Sequence[Network] = ()  # to spare
    hosts: Sequence[Network] = ()
    altered: Collection[int] = ()  # what is there under these numbers is another rule


@dataclass(frozen=True, slots=True)
class Outcome:
    order: Order
    at: float
    found: Mapping[int, Installed] | None  # None if it could not be read
    errors: Mapping[int, str] = field(default_factory=dict)
    strays: Sequence[int] = ()  # withdrawn, since the order did not have them
    trouble: str | None = None


class Post:
    def __init__(self, name: str, backend: Backend, clock: Callable[[], float]) -> None:
        self.backend = backend
        self.order = Order()
        self.trouble: str | None = None
        self.is_used = False  # it may hold something of ours
        self.counters: dict[int, Counter] = {}
        self._clock, self._due = clock, 0.0
        self._readings: dict[int, deque[tuple[float, int, float]]] = {}  # time, packets, rate
        self._thread = ThreadPoolExecutor(1, f"floodline-{name}")
        self._round: Future[Outcome] | None = None
        # These belong to the thread.
        self._given: dict[int, Action] = {}
        self._failures: dict[int, int] = {}
        self._spared: object = None

    @property
    def has_news(self) -> bool:
        return bool(self._round and self._round.done())

    def send(self, order: Order, *, at_once: bool = False) -> None:
        """Start a round, if none is going on and there is a change or it is time to look."""
        now = self._clock()
        if not self._round and (at_once or order != self.order or not 0 < self._due - now <= _IDLE_PAUSE):
            self.order, self._due = (
                order,
                now + (_BUSY_PAUSE if order.actions or self.trouble else _IDLE_PAUSE),
            )
            self._round = self._thread.submit(self._reconcile, order)

    def collect(self) -> Outcome | None:
        if not (self._round and self._round.done()):
            return None
        outcome, self._round = self._round.result(), None
        self.trouble = outcome.trouble
        if self.trouble:
            self._due = min(self._due, outcome.at + _BUSY_PAUSE)
        self.is_used = bool(outcome.found is None or outcome.found or outcome.order.actions)
        self._count(outcome)
        return outcome

    def shift(self, seconds: float) -> None:
        """The clock has stepped. No rate is worked out across that."""
        moved = {
            number: replace(action, expires=action.expires + seconds)
            for number, action in self.order.actions.items()
        }
        self.order, self.counters, self._readings = replace(self.order, actions=moved), {}, {}

    def wait(self, seconds: float | None = None) -> None:
        if self._round:
            wait([self._round], seconds)

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _count(self, outcome: Outcome) -> None:
        counts = {
            number: counters.packets
            for number, counters in (outcome.found or {}).items()
            if counters.packets is not None
        }
        self._readings = {number: self._readings.get(number) or deque() for number in counts}
        self.counters = {number: counter for number, counter in self.counters.items() if number in counts}
        for number, readings in self._readings.items():
            if not readings:
                readings.append((outcome.at, counts[number], 0))
            elif abs(seconds := outcome.at - readings[-1][0]) >= _SHORTEST_READING:
                pps = max((counts[number] - readings[-1][1]) / seconds, 0)
                readings.append((outcome.at, counts[number], pps))
                while abs(outcome.at - readings[0][0]) > PEAK_SECONDS:
                    readings.popleft()
                peaks = [
                    (at, rate)
                    for at, rate in (self.counters[number].earlier_peaks if number in self.counters else ())
                    if rate > pps and 0 <= outcome.at - at <= LONGEST_DELAY_SECONDS + PEAK_SECONDS
                ]
                recent_peak = max(rate for *_, rate in readings)
                self.counters[number] = Counter(outcome.at, pps, recent_peak, [*peaks, (outcome.at, pps)])

    def _reconcile(self, order: Order) -> Outcome:
        try:
            return self._bring_about(order)
        except Exception as error:  # noqa: BLE001 (one back end's fault must not strand the others' rules)
            self._spared = None
            return Outcome(order, self._clock(), None, trouble=str(error) or repr(error))

    def _bring_about(self, order: Order) -> Outcome:
        found = self.backend.installed()
        strays = sorted(found.keys() - order.actions.keys())
        missing = {number for number in order.actions if number not in found or not found[number].is_whole}
        due = [
            number
            for number, action in order.actions.items()
            if number in missing or self._given.get(number) != action
        ]
        jobs = {number: partial(self.backend.withdraw, number) for number in strays}
        errors = self._work(jobs)
        # Whatever removed a rule may have removed the exceptions too.
        if order.actions and (missing or self._spared != (order.sources, order.hosts)):
            self.backend.spare(order.sources, order.hosts)
            self._spared = order.sources, order.hosts
        installs = {number: partial(self._install, order, number, number in found) for number in due}
        errors |= self._work(installs)
        self._given = {number: given for number, given in self._given.items() if number in order.actions}
        self._failures = {number: count for number, count in self._failures.items() if number in errors}
        if jobs or installs:
            found = self.backend.installed()
        gone = [number for number in strays if number not in found]
        errors |= {
            number: "it is still there" for number in strays if number in found and number not in errors
        }
        trouble = next((f"rule {number}: {error}" for number, error in errors.items()), None)
        return Outcome(order, self._clock(), found, errors, gone, trouble)

    def _install(self, order: Order, number: int, is_there: bool) -> None:
        action, given = order.actions[number], self._given.get(number)
        is_altered = (
            (given.remedy, given.rule) != (action.remedy, action.rule) if given else number in order.altered
        )
        if is_there and is_altered:
            self.backend.withdraw(number)
        self.backend.install(action)
        self._given[number] = action

    def _work(self, jobs: Mapping[int, Callable[[], None]]) -> dict[int, str]:
        """Those that keep failing go last, so that they cannot starve the rest."""
        errors, deadline = {}, time.monotonic() + _ROUND_SECONDS
        for number in sorted(jobs, key=lambda number: self._failures.get(number, 0)):
            if time.monotonic() > deadline:
                errors[number] = "the back end is slow, and has not got to it yet"
                continue
            try:
                jobs[number]()
                self._failures.pop(number, None)
            except (BackendError, InputError) as error:
                errors[number], self._failures[number] = str(error), self._failures.get(number, 0) + 1
        return errors
