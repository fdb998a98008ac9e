"""The one place where the ledger's wishes become rules at the back ends.

A wish is stored before it is acted on, passes the guards each time it is sent, and counts as in effect
only once it has been read back. Nothing here waits for a back end.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from floodline.detection.results import Incident
from floodline.enforcer.backends.backend import Backend
from floodline.enforcer.guards import Guards
from floodline.enforcer.policy import DISPLACING, Situation, plan, weights
from floodline.enforcer.worker import Order, Outcome, Post
from floodline.errors import InputError
from floodline.rules.rule import Action, Remedy
from floodline.store.database import StoreError
from floodline.store.emergency import EmergencyStop
from floodline.store.entries import (
    HEARTBEAT_SECONDS,
    IN_EFFECT,
    STANDING,
    WANTED,
    Change,
    EnforcerStatus,
    Entry,
    State,
    ending,
)
from floodline.store.ledger import Ledger

_PAUSE = 0.5  # between turns, if nothing happens
_STOP_SECONDS = 30
_LEAST_STEP = 2  # seconds; the clock's smaller corrections do a lease no harm
_LOSS_SECONDS = 600  # for which a lost ledger is a trouble
_LOSS = "The ledger's database was deleted or replaced. The rules are stored again, but its log may be lost"
_NO_ROOM, _STOPPED = "it waits for room", "withdrawn while the enforcer is stopped"
_PERHAPS_INSTALLED = (*IN_EFFECT, State.FAILING, State.WITHDRAWING)


def _uptime() -> float:
    """Unlike `time.monotonic`, it goes on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Enforcer:
    """`tell` hears of each entry that it adds to wait for approval, and of each new state.

    Leases are times of `clock`, and are moved along when that steps against `uptime`.
    """

    def __init__(
        self,
        ledger: Ledger,
        backends: Mapping[str, Backend],
        guards: Guards,
        tell: Callable[[Entry], None] = lambda entry: None,
        clock: Callable[[], float] = time.time,
        uptime: Callable[[], float] = _uptime,
    ) -> None:
        self.guards = guards
        self._ledger, self._backends, self._tell, self._clock = ledger, backends, tell, clock
        self._posts = {name: Post(name, backend, clock) for name, backend in backends.items()}
        self._own_troubles: dict[str, str] = {}
        self._version: object = None
        self._now, self._last_report, self._uptime = clock(), 0.0, uptime
        self._status: dict[str, object] = {}
        self._emergency = EmergencyStop(ledger.folder)
        self._emergency.prepare()
        # What was last read, to store again if the database is lost.
        self._known = {entry.number: entry for entry in ledger.entries(live_only=True)}
        self._known_status: EnforcerStatus = ledger.enforcer_status()
        self._lost_at: float | None = None
        ledger.on_loss(self._restore)
        self._boot_time = self._now - uptime()
        # What the ledger's times are behind the clock. A last heartbeat in the future shows a step back.
        self._step = min(self._now - (self._known_status.alive_at or 0), 0)
        for entry in self._known.values():
            if entry.state in _PERHAPS_INSTALLED and entry.backend in backends:
                self._posts[entry.backend].is_used = True

    @property
    def troubles(self) -> dict[str, str]:
        return self._own_troubles | {
            name: f"The back end {name} is in trouble, and is tried again: {post.trouble}"
            for name, post in self._posts.items()
            if post.trouble
        }

    def is_due(self) -> bool:
        """Cheap enough to ask many times a second."""
        earlier, self._version = self._version, self._ledger.version()
        has_news = earlier != self._version or any(post.has_news for post in self._posts.values())
        return has_news or abs(self._clock() - self._now) >= _PAUSE

    def turn(self) -> None:
        self._own_troubles = {}
        now = self._read_clock()
        try:
            self._shift_ledger()
            if asked_at := self._emergency.asked_at:
                self._ledger.withdraw_all("an operator", min(asked_at, now))
                self._emergency.reset()
            self._take_outcomes(now)
            self._send_orders(self._follow_policy(now))
            if self._lost_at is not None and self._uptime() - self._lost_at < _LOSS_SECONDS:
                self._own_troubles[f"lost {self._lost_at}"] = _LOSS
            self._report(now)
        except InputError as error:
            self._own_troubles["store"] = f"{error}; rules run out, and no new ones are made"
            self._run_out(now)
            with suppress(StoreError):
                self._report(now)

    def wait(self, seconds: float | None = None) -> None:
        """For the back ends to finish what they were sent."""
        for post in self._posts.values():
            post.wait(seconds)

    def stop(self) -> None:
        """Withdraw what cannot expire by itself. It stays wanted, so the next enforcer puts it back."""
        self.wait(_STOP_SECONDS)
        lasting = {name: post for name, post in self._posts.items() if not post.backend.expires_by_itself}
        for post in lasting.values():
            post.collect()
        deadline, tries = time.monotonic() + _STOP_SECONDS, 3
        while tries and time.monotonic() < deadline and (used := [p for p in lasting.values() if p.is_used]):
            for post in used:
                post.send(Order(), at_once=True)
            self.wait(deadline - time.monotonic())
            outcomes = [post.collect() for post in used]
            tries -= not any(outcome and outcome.strays for outcome in outcomes)
        for post in self._posts.values():
            post.close()
        self._read_clock()
        self._shift_ledger()
        self._take_outcomes(self._now)
        self._change(
            [
                Change(entry, {"state": entry.fate or State.WITHDRAWN})
                if entry.state == State.WITHDRAWING
                else Change(entry, {"state": State.PENDING, "why": _STOPPED})
                for entry in self._ledger.entries(live_only=True)
                if entry.backend in lasting and not lasting[entry.backend].is_used
                if entry.state in _PERHAPS_INSTALLED
            ]
        )
        self._report(self._now, has_stopped=True)

    def _read_clock(self) -> float:
        before, self._now = self._uptime(), self._clock()
        boot_time = self._now - before
        is_exact = self._uptime() - before < _LEAST_STEP / 2  # the process was not paused in between
        if is_exact and abs(step := boot_time - self._boot_time) >= _LEAST_STEP:
            self._boot_time, self._step = boot_time, self._step + step
            for post in self._posts.values():
                post.shift(step)
        return self._now

    def _shift_ledger(self) -> None:
        if abs(self._step) >= _LEAST_STEP:
            self._ledger.shift(self._step, max(self._known, default=0), self._now)
        self._step = 0

    def _restore(self) -> None:
        self._ledger.restore(self._known.values(), self._known_status, self._now)
        self._emergency.prepare()
        self._status, self._lost_at = {}, self._uptime()

    def _run_out(self, now: float) -> None:
        """While the ledger cannot be written, rules only go: by their leases, or when they are withdrawn."""
        is_clearing, unwanted = bool(self._emergency.asked_at), set()
        with suppress(StoreError):
            unwanted = {
                entry.number for entry in self._ledger.entries(live_only=True) if entry.state not in WANTED
            }
        for post in self._posts.values():
            post.collect()
            left = {
                number: action
                for number, action in post.order.actions.items()
                if action.expires > now and number not in unwanted and not is_clearing
            }
            if post.is_used:
                post.send(replace(post.order, actions=left))
        if is_clearing and not any(post.is_used for post in self._posts.values()):
            self._emergency.confirm()

    def _change(self, changes: Sequence[Change]) -> None:
        for entry in self._ledger.change(changes, self._now):
            self._known[entry.number] = entry
            self._tell(entry)

    def _take_outcomes(self, now: float) -> None:
        for name, post in self._posts.items():
            if outcome := post.collect():
                entries = [entry for entry in self._ledger.entries(live_only=True) if entry.backend == name]
                self._change([change for entry in entries if (change := _as_found(entry, outcome, now))])
                for number in set(outcome.strays) - {entry.number for entry in entries}:
                    self._ledger.note("removed", f"{name} had a rule {number} that is not wanted")

    def _open_incidents(self) -> list[Incident]:
        try:
            return self._ledger.open_incidents()
        except StoreError as error:
            self._own_troubles["incidents"] = (
                f"The sensor's incidents cannot be read, and get no rules: {error}"
            )
            return []

    def _follow_policy(self, now: float) -> Situation:
        settings, ledger = self.guards.settings, self._ledger
        incidents = self._open_incidents()
        status = self._known_status = ledger.enforcer_status()
        entries = ledger.recent(now - settings.longest_hold_seconds, [incident.id for incident in incidents])
        self._known = {entry.number: entry for entry in entries}
        situation = Situation(
            now=now,
            incidents=incidents,
            entries=entries,
            counters={
                number: counter for post in self._posts.values() for number, counter in post.counters.items()
            },
            is_paused=status.paused_until is not None,
            cleared_at=status.cleared_at or 0,
        )
        try:
            wanted = plan(situation, self._backends, self.guards)
            numbers = ledger.propose(wanted.new, status, now) if wanted.new else []
        except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
            self._own_troubles["policy"] = f"The state holds a malformed incident or rule: {error!r}"
            return replace(situation, incidents=())
        if wanted.unserved:
            self._own_troubles["unserved"] = (
                f"{wanted.unserved:,} more floods wait for a rule: most_rules is {settings.most_rules}"
            )
        self._change(wanted.changes)
        for number, entry in zip(numbers, wanted.new, strict=False):
            if entry.state == State.WAITING:
                self._tell(replace(entry, number=number))
        return situation

    def _send_orders(self, situation: Situation) -> None:
        now, entries = situation.now, self._ledger.entries(live_only=True)
        self._known |= {entry.number: entry for entry in entries}
        weight = weights(situation, entries)

        def rank(entry: Entry) -> tuple[float, bool, int]:
            """The largest first. One that has a place under the cap yields only to a much larger one."""
            has_place = entry.state in (*IN_EFFECT, State.FAILING, State.DRY_RUN)
            return -weight[entry.number] * (DISPLACING if has_place else 1), not has_place, entry.number

        entries.sort(key=rank)
        actions: dict[str, dict[int, Action]] = {name: {} for name in self._posts}
        self._change([change for entry in entries for change in self._guard(entry, actions, now)])
        is_enabled = self.guards.settings.enabled
        for name, post in self._posts.items():
            if is_enabled:
                altered = [
                    entry.number
                    for entry in entries
                    if entry.number in actions[name]
                    and actions[name][entry.number].rule != (entry.narrowed or entry.rule)
                ]
                post.is_used |= bool(actions[name])
                order = Order(actions[name], self.guards.trusted, self.guards.never_mitigated, altered)
                post.send(order, at_once=_awaits_reading(entries, name, post))
            elif post.is_used:  # from before the dry run
                post.send(Order())

    def _guard(self, entry: Entry, actions: dict[str, dict[int, Action]], now: float) -> Iterator[Change]:
        """Put it among its back end's actions if it may be there."""
        settings, post = self.guards.settings, self._posts.get(entry.backend)
        is_untouched = not post or not (settings.enabled or post.is_used)
        if entry.state not in STANDING:
            if is_untouched:
                yield Change(entry, {"state": entry.fate or State.WITHDRAWN})
            return
        if entry.expires <= now:
            yield ending(entry, State.EXPIRED, "its lease ran out")
            return
        if not post:
            yield ending(entry, State.REFUSED, f"there is no back end {entry.backend}")
            return
        try:
            action = self.guards.admit(entry, post.backend, now)
        except InputError as error:
            yield ending(entry, State.REFUSED, str(error))
            return
        if action.expires < entry.expires:
            note = f"; shortened to longest_hold_seconds, {settings.longest_hold_seconds:,} s"
            yield Change(entry, {"expires": action.expires, "why": entry.why.removesuffix(note) + note})
        if entry.state == State.WAITING:
            return
        is_blackhole = entry.remedy == Remedy.BLACKHOLE
        if not entry.approved_by and settings.needs_approval(
            entry.rule.destination, is_blackhole=is_blackhole
        ):
            yield Change(entry, {"state": State.WAITING, "why": "its policy asks for approval"})
        elif len(actions[entry.backend]) >= settings.most_rules:
            why = f"{_NO_ROOM}: {entry.backend} has its {settings.most_rules} rules"
            self._own_troubles["room"] = (
                f"Rules for the smallest floods wait for room: most_rules is {settings.most_rules}"
            )
            if (entry.state, entry.why) != (State.PENDING, why):
                yield Change(entry, {"state": State.PENDING, "why": why})
        else:
            actions[entry.backend][entry.number] = action
            if not settings.enabled and is_untouched and entry.state != State.DRY_RUN:
                yield Change(entry, {"state": State.DRY_RUN, "narrowed": _narrowed(entry, action)})

    def _report(self, now: float, *, has_stopped: bool = False) -> None:
        status: dict[str, object] = {
            "has_stopped": has_stopped,
            "is_dry_run": not self.guards.settings.enabled,
            "troubles": {name: post.trouble for name, post in self._posts.items()},
            "own_troubles": list(self._own_troubles.values()),
            "remedies": {name: sorted(backend.remedies) for name, backend in self._backends.items()},
        }
        if status != self._status or abs(now - self._last_report) >= HEARTBEAT_SECONDS:
            self._ledger.report(alive_at=now, **status)
            self._status, self._last_report = status, now


def _awaits_reading(entries: Sequence[Entry], name: str, post: Post) -> bool:
    """One that was withdrawn before it was ever sent changes no order."""
    return not post.trouble and any(
        entry.backend == name and entry.state == State.WITHDRAWING for entry in entries
    )


def _narrowed(entry: Entry, action: Action) -> object:
    return None if action.rule == entry.rule else action.rule


def _as_found(entry: Entry, outcome: Outcome, now: float) -> Change | None:
    action, found = outcome.order.actions.get(entry.number), (outcome.found or {}).get(entry.number)
    if entry.state == State.WITHDRAWING:
        is_gone = outcome.found is not None and not found and not action
        return Change(entry, {"state": entry.fate or State.WITHDRAWN}) if is_gone else None
    if not action or entry.state not in WANTED:
        return None
    error = outcome.errors.get(entry.number)
    fields: dict[str, object]
    if found and found.is_whole and not (error and entry.number in outcome.order.altered):
        state = State.ENFORCED if found.is_enforced else State.ANNOUNCED
        fields = {"state": state, "packets": found.packets, "narrowed": _narrowed(entry, action)}
        if entry.state == State.FAILING or entry.why.startswith((_NO_ROOM, _STOPPED)):
            fields["why"] = "installed after a delay"
    elif action.expires <= now + 1:  # it has just run out by itself
        return None
    else:
        why = outcome.trouble if outcome.found is None else error or "the back end does not show it"
        fields = {"state": State.FAILING, "why": why}
    fields = {name: value for name, value in fields.items() if value != getattr(entry, name)}
    return Change(entry, fields) if fields else None
