"""Which calls the script gets. For each address and direction, `ban` and `unban` strictly alternate."""

import json
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from ipaddress import ip_network
from pathlib import Path

from floodline.detection.results import Event, Incident
from floodline.errors import InputError
from floodline.health import Health
from floodline.output import whole_file
from floodline.respond.outputs.courier import Courier
from floodline.respond.outputs.script import Ban, Script, kill, report_on
from floodline.respond.outputs.words import direction_of
from floodline.traffic.addresses import Network, meet

_FORMAT = 1


@dataclass(frozen=True, slots=True)
class _Call:
    script: Script
    action: str
    ban: Ban
    report: str = ""


@dataclass(slots=True)
class _Hold:
    ban: Ban
    incidents: set[str] = field(default_factory=set)  # it is lifted when the last of them ends


class Hook(Courier[_Call]):
    """A full queue refuses bans, which the next update offers again, and never an unban."""

    most_attempts = 20  # at starting the script

    def __init__(self, journal: Path | None) -> None:
        super().__init__("The script")
        self._script: Script | None = None
        self._spared: Sequence[Network] = ()
        self._holds: dict[tuple[str, str], _Hold] = {}
        self._held_by: dict[str, set[tuple[str, str]]] = {}
        self._journal = journal
        self._left_over = _read_journal(journal) if journal else []
        # The rest belongs to the thread.
        self._in_force = set(self._left_over)
        self._journal_trouble: str | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def use(self, script: Script | None, spared: Sequence[Network] = ()) -> None:
        """The old script lifts its bans, and a new one is given each incident at its next update."""
        if self._script and (not script or script.path != self._script.path):
            for incident in list(self._held_by):
                self._release(incident, self._script)
        self._script, self._spared = script, spared
        while script and self._left_over:
            self._add(_Call(script, "unban", self._left_over.pop()))

    def publish(self, event: Event) -> None:
        if self._script and event.name == "end":
            self._release(event.incident.id, self._script)
        elif self._script:
            self._hold(event.incident, self._script)

    def health(self) -> Health:
        health, trouble = super().health(), self._journal_trouble
        return Health(health.counts, health.troubles | ({"journal": trouble} if trouble else {}))

    def finish(self) -> None:
        self.use(None)
        super().finish()

    def wait(self, deadline: float) -> None:
        super().wait(deadline)
        if self._process:
            kill(self._process)

    def _hold(self, incident: Incident, script: Script) -> None:
        if incident.sender and incident.id in self._held_by:
            return  # senders take turns at being the largest, and would all be banned in time
        prefix = ip_network(incident.sender) if incident.sender else incident.target
        if any(meet(prefix, each) for each in self._spared):
            return
        # Scripts written for one host must never be handed a whole prefix to blackhole.
        key = str(prefix.network_address), direction_of(incident)
        ban = Ban(*key, incident.peak_pps, str(prefix), incident.id)
        hold = self._holds.get(key)
        if not hold:
            if not self._offer(_Call(script, "ban", ban, report_on(ban, incident))):
                return
            hold = self._holds[key] = _Hold(ban)
        elif prefix.prefixlen < ip_network(hold.ban.prefix).prefixlen:
            self._add(_Call(script, "unban", hold.ban))
            self._add(_Call(script, "ban", ban, report_on(ban, incident)))
            hold.ban = ban
        hold.incidents.add(incident.id)
        self._held_by.setdefault(incident.id, set()).add(key)

    def _release(self, incident: str, script: Script) -> None:
        for key in sorted(self._held_by.pop(incident, ())):
            self._holds[key].incidents.remove(incident)
            if not self._holds[key].incidents:
                self._add(_Call(script, "unban", self._holds.pop(key).ban))

    def _deliver(self, items: Sequence[_Call]) -> None:
        (call,) = items
        if call.action == "unban" and call.ban not in self._in_force:
            return  # the script could not be started for the ban
        # On disk before the ban and until after the unban, so that no crash leaves a ban behind.
        before = self._in_force
        self._note(before | {call.ban})
        try:
            self._process = call.script.start(call.ban, call.action)
        except OSError:
            self._note(before)
            raise
        try:
            call.script.see_through(self._process, call.report, f"{call.action} of {call.ban.address}")
        finally:
            if call.action == "unban" and not self._is_abandoned:
                self._note(before - {call.ban})

    def _note(self, in_force: set[Ban]) -> None:
        is_same, self._in_force = in_force == self._in_force, in_force
        if not self._journal or is_same:
            return
        try:
            with whole_file(self._journal) as draft, draft.open("w") as file:
                json.dump({"format": _FORMAT, "bans": [asdict(ban) for ban in in_force]}, file)
                file.flush()
                os.fsync(file.fileno())  # or a power cut could leave an empty file
            self._journal_trouble = None
        except InputError as error:
            self._journal_trouble = f"{error}; a crash would leave the script's bans in force"


def _read_journal(path: Path) -> list[Ban]:
    try:
        with suppress(FileNotFoundError):
            journal = json.loads(path.read_bytes())
            if journal["format"] != _FORMAT:
                raise InputError(f"{path}: was written by another version of Floodline")
            return [Ban(**ban) for ban in journal["bans"]]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path}: cannot be read; lift the script's bans by hand and delete it") from error
    return []
