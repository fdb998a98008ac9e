"""`floodline.enforce`: the service that turns a sensor's incidents into rules."""

import logging
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

from floodline.api.arguments import AnyPath
from floodline.errors import InputError
from floodline.health import Health
from floodline.respond.backends.backend import BackendError
from floodline.respond.mitigation.backends import backends_for
from floodline.respond.mitigation.enforcer import Enforcer
from floodline.respond.mitigation.guards import Guards
from floodline.respond.outputs.outputs import Outputs
from floodline.respond.outputs.settings import OutputSettings
from floodline.sensor.settings import Settings, load_settings
from floodline.sensor.troubles import Troubles
from floodline.store.database import StoreError, sole_use
from floodline.store.entries import Entry, State
from floodline.store.ledger import Ledger
from floodline.store.place import default_state_folder
from floodline.views.rules import entry_line

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.02
_CHORE_SECONDS = 60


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


def withdraw_routes(config: AnyPath) -> None:
    """For after a killed enforcer. It needs no state, since that may be what keeps the next one down."""
    mitigation, failures = load_settings(Path(config)).mitigation, []
    if not mitigation.enabled:
        log.warning("A dry run has no routes: nothing is withdrawn unless mitigation.enabled is true")
        return
    for name, backend in backends_for(mitigation.backends).items():
        try:
            for number in () if backend.expires_by_itself else backend.installed():
                backend.withdraw(number)
                log.warning("Withdrew rule %d from %s", number, name)
        except BackendError as error:
            failures.append(f"{name} may still have routes: {error}")
    if failures:
        raise InputError("; ".join(failures))


class _Service:
    def __init__(self, config: Path, state: Path | None, cleanup: ExitStack) -> None:
        self._config, self._state = config, state
        self._settings = settings = self._load()
        folder = settings.state or default_state_folder()
        self._ledger = cleanup.enter_context(closing(Ledger(folder)))
        cleanup.enter_context(sole_use(folder, "enforcer"))
        self._outputs = cleanup.enter_context(closing(Outputs(_notifications(settings))))
        self._troubles = Troubles()
        backends = backends_for(settings.mitigation.backends)
        self._enforcer = Enforcer(self._ledger, backends, _guards(settings), self._tell)
        self._names = ", ".join(backends)

    def run(self, stop: threading.Event, reload: threading.Event) -> None:
        enforcer, chores_due = self._enforcer, 0.0
        try:
            enforcer.turn()
            self._announce("started", self._greeting())
            while not stop.is_set():
                if reload.is_set():
                    reload.clear()
                    self._reload()
                if time.monotonic() >= chores_due:
                    chores_due = time.monotonic() + _CHORE_SECONDS
                    self._do_chores()
                if enforcer.is_due():
                    enforcer.turn()
                    self._tell_troubles()
                time.sleep(_LOOK_SECONDS)
        finally:
            enforcer.stop()
            for trouble in enforcer.troubles.values():
                self._announce("trouble", f"At the stop: {trouble}", notify=True)
            self._announce("stopped", "Stopped")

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
        self._announce("reloaded", f"Reloaded the settings. {self._greeting()}")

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


def _guards(settings: Settings) -> Guards:
    return Guards(settings.mitigation, settings.protect)


def _notifications(settings: Settings) -> OutputSettings:
    """The files and the script are the sensor's."""
    return OutputSettings(notify=settings.outputs.notify)
