"""`floodline.enforce`: the service that turns a sensor's incidents into rules."""

import logging
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from floodline.arguments import AnyPath
from floodline.config.mitigation import BackendSettings
from floodline.config.outputs import OutputSettings
from floodline.config.settings import Settings, load_settings
from floodline.enforcer.backends.backend import BackendError
from floodline.enforcer.backends.ovs import OpenVSwitch
from floodline.enforcer.backends.registry import backends_for
from floodline.enforcer.enforcer import Enforcer
from floodline.enforcer.guards import Guards
from floodline.enforcer.watchdog import Watchdog
from floodline.errors import InputError
from floodline.health import Health, Troubles, report_alive
from floodline.outputs.outputs import Outputs
from floodline.store.database import StoreError, sole_use
from floodline.store.entries import Entry, State
from floodline.store.ledger import ENFORCER, Ledger
from floodline.store.place import default_state_folder, enforcer_folder
from floodline.store.words import entry_in_words
from floodline.views.rules import entry_line
from floodline.views.text import printable

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.02
_CHORE_SECONDS = 60
_HUNG_SECONDS = 30  # less than the unit's WatchdogSec


def enforce(
    config: AnyPath,
    *,
    state: AnyPath | None = None,
    stop: threading.Event | None = None,
    reload: threading.Event | None = None,
) -> None:
    """Act on the incidents in a sensor's state until `stop` is set. Setting `reload` reads `config` again.

    News and troubles go to the `floodline` logger. Raises `InputError` if it cannot start.
    """
    with ExitStack() as cleanup:
        service = _Service(Path(config), Path(state) if state else None, cleanup)
        service.run(stop or threading.Event(), reload or threading.Event())


def withdraw_routes(config: AnyPath, *, and_rules: bool = False) -> None:
    """For after a killed enforcer. It needs no state, since that may be what keeps the next one down.

    `and_rules` also withdraws what would expire by itself.
    """
    mitigation = load_settings(Path(config)).mitigation
    if not mitigation.enabled:
        log.warning("A dry run has no routes: nothing is withdrawn unless mitigation.enabled is true")
        return
    withdrawn, failures = _withdraw(mitigation.backends, and_rules=and_rules)
    for route in withdrawn:
        log.warning("Withdrew %s", route)
    if failures:
        raise InputError("; ".join(failures))


def _withdraw(backends: Sequence[BackendSettings], *, and_rules: bool = False) -> tuple[list[str], list[str]]:
    """What has gone, and what failed. It logs nothing, since the log may be what hangs."""
    withdrawn, failures = [], []
    for name, backend in backends_for(backends).items():
        try:
            for number in backend.installed() if and_rules or not backend.expires_by_itself else ():
                backend.withdraw(number)
                withdrawn.append(f"rule {number} from {name}")
        except BackendError as error:
            failures.append(f"{name} may still have {'rules' if and_rules else 'routes'}: {error}")
    return withdrawn, failures


class _Service:
    def __init__(self, config: Path, state: Path | None, cleanup: ExitStack) -> None:
        self._config, self._state = config, state
        self._settings = settings = self._load()
        self._folder = folder = settings.state or default_state_folder()
        _check_own_folder(enforcer_folder(folder))
        self._ledger = cleanup.enter_context(closing(Ledger.for_enforcer(folder)))
        self._renew_lock = cleanup.enter_context(sole_use(self._ledger.folder, ENFORCER))
        self._outputs = cleanup.enter_context(closing(Outputs(_notifications(settings))))
        self._troubles = Troubles()
        self._backends = backends_for(settings.mitigation.backends)
        self._enforcer = Enforcer(self._ledger, self._backends, _guards(settings), self._tell)
        self._names = ", ".join(self._backends)

    def run(self, stop: threading.Event, reload: threading.Event) -> None:
        enforcer, chores = self._enforcer, {self._do_chores: _CHORE_SECONDS, self._show_life: 1}
        due = dict.fromkeys(chores, 0.0)
        watchdog = Watchdog(_HUNG_SECONDS, self._rescue)
        try:
            self._tell_what_leaves_the_dry_run()
            enforcer.turn()
            self._greet("started", "")
            while not stop.is_set():
                watchdog.feed()
                if reload.is_set():
                    reload.clear()
                    self._reload()
                for chore, seconds in chores.items():
                    if time.monotonic() >= due[chore]:
                        due[chore] = time.monotonic() + seconds
                        chore()
                if enforcer.is_due():
                    enforcer.turn()
                    self._tell_troubles()
                time.sleep(_LOOK_SECONDS)
        finally:
            watchdog.close()
            try:
                enforcer.stop()
            except StoreError as error:  # the routes went first
                log.warning("%s", error)
            for trouble in enforcer.troubles.values():
                self._announce("trouble", f"At the stop: {trouble}", notify=True)
            self._announce("stopped", "Stopped")

    def _show_life(self) -> None:
        report_alive()
        if self._ledger.folder.is_dir():
            try:
                self._renew_lock()
            except StoreError as error:
                log.warning("%s", error)

    def _rescue(self) -> bool:
        """On the watchdog's thread. If the loop turns again, it puts back what is still wanted."""
        mitigation = self._settings.mitigation
        if _withdraw(mitigation.backends if mitigation.enabled else ())[1]:
            return False
        sentence = f"The enforcer has hung for {_HUNG_SECONDS} s. Its routes are withdrawn, and rules run out"
        self._outputs.alert(sentence)
        log.warning("%s", sentence)
        return True

    def _greet(self, what: str, opening: str) -> None:
        ruled_out = self._enforcer.guards.ruled_out(self._backends)
        for sentence in (*ruled_out, *self._passing_fragments(), *self._open_to_the_sensor()):
            log.warning("%s", sentence)
        self._announce(what, opening + self._greeting())

    def _passing_fragments(self) -> Iterator[str]:
        for name, backend in self._backends.items() if self._settings.mitigation.enabled else ():
            with suppress(BackendError):  # a switch that is down is a trouble of its own
                if isinstance(backend, OpenVSwitch) and backend.hides_ports_of_fragments():
                    yield (
                        f"At {name}, the first fragments of a flood pass every rule that names a port. "
                        "To stop them, run: ovs-ofctl set-frags BRIDGE nx-match"
                    )

    def _open_to_the_sensor(self) -> Iterator[str]:
        mitigation = self._settings.mitigation
        if not mitigation.enabled:
            return
        if not self._ledger.is_apart:
            yield (
                "The ledger is in the sensor's folder, so the sensor's user can approve and add rules. To "
                f"prevent that, run the enforcer as another user, who owns {enforcer_folder(self._folder)}"
            )
        for backend in mitigation.backends:
            is_bgp_on_tcp = backend.kind == "gobgp" and isinstance(backend.api, tuple)
            if is_bgp_on_tcp or (backend.kind == "ovs" and backend.bridge.startswith("tcp:")):
                yield f"{backend.kind} takes commands over TCP, from the sensor too. Use a Unix socket"

    def _load(self) -> Settings:
        settings = load_settings(self._config, state=self._state)
        if not settings.protect:
            raise InputError(
                f"{self._config}: set protect: rules are made only for the prefixes listed there"
            )
        if not settings.mitigation.backends:
            raise InputError(
                f'{self._config}: add a [[mitigation.backends]] table, such as with kind = "nftables"'
            )
        return settings

    def _greeting(self) -> str:
        mitigation = self._settings.mitigation
        idle = (
            "" if mitigation.policies else "; there is no [[mitigation.policies]] table, so no rule is made"
        )
        if mitigation.enabled:
            return f"Enforcing through {self._names}{idle}"
        return f"Dry run for {self._names}: nothing is installed until mitigation.enabled is true{idle}"

    def _reload(self) -> None:
        try:
            new, old = self._load(), self._settings
            if (new.state, new.mitigation.backends) != (old.state, old.mitigation.backends):
                raise InputError("a change of state or mitigation.backends needs a restart")
            self._outputs.reload(_notifications(new))
        except InputError as error:
            self._announce(
                "trouble", f"The new settings were refused, and the old ones stay: {error}", notify=True
            )
            return
        self._settings, self._enforcer.guards = new, _guards(new)
        self._greet("reloaded", "Reloaded the settings. ")
        self._tell_what_leaves_the_dry_run()

    def _tell_what_leaves_the_dry_run(self) -> None:
        if self._settings.mitigation.enabled:
            with suppress(StoreError):  # the next turn tells of it
                for entry in self._ledger.entries(live_only=True):
                    if entry.state == State.DRY_RUN:
                        log.warning(
                            "From the dry run, rule %d is to be installed: %s",
                            entry.number,
                            printable(entry_in_words(entry)),
                        )

    def _do_chores(self) -> None:
        self._enforcer.guards = _guards(self._settings)  # the host's resolvers change
        try:
            self._ledger.prune(time.time() - self._settings.history.days * 86_400)
        except StoreError as error:
            log.warning("%s", error)

    def _tell_troubles(self) -> None:
        parts = {"enforcer": Health(troubles=self._enforcer.troubles), "outputs": self._outputs.health()}
        for sentence in self._troubles.news(parts, time.monotonic()):
            self._announce("trouble", sentence, notify=True)

    def _tell(self, entry: Entry) -> None:
        if entry.state == State.WITHDRAWING:
            return
        sentence = entry_line(entry)
        if entry.state == State.WAITING:
            sentence += f". To approve it: floodline rules approve {entry.number}"
            self._outputs.alert(sentence)
        log.warning("%s", sentence)

    def _announce(self, what: str, sentence: str, *, notify: bool = False) -> None:
        try:
            self._ledger.note(what, sentence)
        except StoreError as error:
            log.warning("%s", error)
        log.warning("%s", sentence)
        if notify:
            self._outputs.alert(sentence)


def _check_own_folder(folder: Path) -> None:
    if not os.path.isdir(folder):  # noqa: PTH112 (it raises nothing)
        return
    if (status := folder.stat()).st_uid != os.geteuid() or status.st_mode & 0o022:
        raise InputError(
            f"{folder}: holds the approvals, so it must belong to the enforcer's user, and nobody else may "
            "write to it"
        )


def _guards(settings: Settings) -> Guards:
    return Guards(settings.mitigation, settings.protect)


def _notifications(settings: Settings) -> OutputSettings:
    """The files and the script are the sensor's."""
    return OutputSettings(notify=settings.outputs.notify)
