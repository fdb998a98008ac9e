"""What the sensor asks of a live input."""

from collections.abc import Iterator
from typing import Protocol

from floodline.health import Health
from floodline.traffic.record import Batch


class LiveInput(Protocol):
    name: str
    pause: float  # seconds that it can be left unread, under load, without losing anything

    def descriptors(self) -> list[int]:
        """Those that become readable when there is something to read."""

    def read(self, now: int) -> Iterator[Batch]:
        """All that arrived before `now`, in order and without waiting. Times are those of the `Clock`.

        A batch is valid until the next is asked for. Call it at least every 100 ms. It never raises for
        bad traffic or a lost link.
        """

    def health(self) -> Health: ...

    def close(self) -> None: ...
