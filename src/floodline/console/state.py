"""All that the console knows: the sensor's latest status, its recent traffic, and its state."""

import shlex
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from floodline.feedback.marks import Marks
from floodline.sensor.status import Status
from floodline.store.ledger import Ledger, is_kept_apart
from floodline.store.store import KeptIncident, Store

_TRAFFIC_POINTS = 600
_SHORTEST_STEP = 0.9  # seconds. Statuses come twice as often, and packets are read in bursts
_SILENT_SECONDS = 5


class NotFoundError(Exception):
    pass


class ForbiddenError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Books:
    store: Store
    ledger: Ledger
    marks: Marks

    def incident(self, incident_id: str) -> KeptIncident:
        if not (found := self.store.search(id=incident_id).incidents):
            raise NotFoundError(f"there is no incident {incident_id!r}")
        return found[0]

    def sample(self, incident_id: str) -> bytes:
        if (pcap := self.store.sample(self.incident(incident_id).incident.id)) is None:
            raise NotFoundError(f"incident {incident_id} has no packet sample")
        return pcap


class Desk:
    """Any thread may use it. Reading has connections of its own, so it waits for no slow write."""

    def __init__(self, folder: Path, status: Status, notice: str) -> None:
        self.notice, self._folder = notice, folder
        self.traffic: deque[tuple[float, int]] = deque(maxlen=_TRAFFIC_POINTS)  # times and packets a second
        self._counted: Status | None = None
        self._books = {
            writing: (
                threading.Lock(),
                Books(
                    Store(folder, writing=False),
                    Ledger(folder, writing=writing and not is_kept_apart(folder)),
                    Marks(folder, writing=writing),
                ),
            )
            for writing in (False, True)
        }
        self.hear(status)

    @contextmanager
    def books(self, *, writing: bool = False) -> Iterator[Books]:
        lock, books = self._books[writing]
        with lock:
            yield books

    def command_for(self, verb: str, number: int) -> str | None:
        """For a decision that the console cannot make: as the sensor's child, it has the sensor's rights."""
        if not is_kept_apart(self._folder):
            return None
        return f"sudo floodline rules {verb} {number} --state {shlex.quote(str(self._folder.absolute()))}"

    @contextmanager
    def deciding(self, verb: str, number: int) -> Iterator[Ledger]:
        if command := self.command_for(verb, number):
            raise ForbiddenError(
                f"the enforcer takes no orders from the sensor or its console. On this host, run: {command}"
            )
        with self.books(writing=True) as books:
            yield books.ledger

    def hear(self, status: Status) -> None:
        self.status, self._heard = status, time.monotonic()
        if "detector" not in status.parts:  # it has not begun
            return
        earlier = self._counted or status
        if (seconds := status.taken - earlier.taken) >= _SHORTEST_STEP:
            self.traffic.append((status.taken, round((_packets(status) - _packets(earlier)) / seconds)))
        if not 0 < seconds < _SHORTEST_STEP:
            self._counted = status

    @property
    def is_sensor_silent(self) -> bool:
        return time.monotonic() - self._heard > _SILENT_SECONDS


def _packets(status: Status) -> int:
    return status.parts["detector"].counts["packets"]
