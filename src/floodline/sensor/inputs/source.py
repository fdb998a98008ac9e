"""What the sensor asks of a live input. A new one needs `name`, `description` and `read`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Self

from floodline.config.settings import Settings
from floodline.health import Health
from floodline.sensor.clock import Clock
from floodline.store.store import Store
from floodline.traffic.addresses import Network
from floodline.traffic.record import Batch, Port


class LiveInput(ABC):
    """The sensor calls it from one thread."""

    name: str  # its part in the health page and in the metrics
    description: str  # what follows "Watching" in the line that the sensor starts with
    pause_seconds = 0.04  # that it can be left unread, under load, without losing anything
    has_every_packet = True  # False for flow records and samples
    ports: Mapping[int, Port] | None = None  # what the rows' `ingress` numbers stand for; it may grow
    end_message: str | None = None  # set once nothing more will come. The sensor stops when all have ended

    @classmethod
    def open(cls, settings: Settings, store: Store, clock: Clock) -> Iterator[Self]:
        """The inputs of this kind that the settings ask for. Raises `InputError` if one cannot start."""
        yield cls()

    @abstractmethod
    def read(self, now: int) -> Iterator[Batch]:
        """All that arrived before `now`, in order and without waiting. Times are the `Clock`'s nanoseconds.

        It is called at least every 100 ms, and never raises for bad traffic or a lost link. A batch need
        only stay valid until the next is asked for.
        """

    def descriptors(self) -> list[int]:
        """Those that become readable when there is something to read, so that the sensor wakes sooner."""
        return []

    def own_addresses(self) -> list[Network]:
        """What to protect if the settings name nothing. With none, every destination is watched."""
        return []

    def reload(self, settings: Settings) -> None:  # noqa: B027 (optional)
        """Take up new settings, or refuse them with an `InputError`."""

    def saved(self) -> dict[str, bytes]:
        """What to keep over a restart, by name. `open` gets it back from `store.kept(name)`."""
        return {}

    def health(self) -> Health:
        return Health()

    def close(self) -> None:  # noqa: B027 (optional)
        """Release what it has opened."""
