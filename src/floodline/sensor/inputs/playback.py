"""A capture file as a live input, for the demo. Its rows go to the detector, and nothing is sent anywhere."""

from collections.abc import Generator, Iterator
from pathlib import Path

from floodline.health import Health
from floodline.sensor.inputs.source import LiveInput
from floodline.traffic.captures import read_captures
from floodline.traffic.record import Batch, InputSummary


class Playback(LiveInput):
    """At the file's own pace, again and again, with the times moved to the present."""

    name, description, pause_seconds = "playback", "a capture file", 0.02

    def __init__(self, path: Path) -> None:
        self._path, self._counts = path, {"packets": 0, "rounds": 0}
        self._batches: Generator[Batch, None, None] | None = None
        self._left: Batch | None = None
        self._shift = 0

    def read(self, now: int) -> Iterator[Batch]:
        rounds = self._counts["rounds"]
        while self._counts["rounds"] == rounds:  # a new round starts at the present
            batch = self._left or self._next_batch(now)
            is_early = batch.rows["time"] + self._shift > now
            due = int(is_early.argmax()) if is_early.any() else len(is_early)
            self._left = Batch(batch.rows[due:], batch.data) if due < len(is_early) else None
            if due:
                rows = batch.rows[:due].copy()
                rows["time"] += self._shift
                self._counts["packets"] += due
                yield Batch(rows, batch.data)
            if self._left:
                return

    def health(self) -> Health:
        return Health(dict(self._counts))

    def close(self) -> None:
        if self._batches:
            self._batches.close()

    def _next_batch(self, now: int) -> Batch:
        if self._batches and (batch := next(self._batches, None)):
            return batch
        self._batches = read_captures([self._path], InputSummary())
        batch = next(self._batches)
        self._shift = now - int(batch.rows["time"][0])
        self._counts["rounds"] += 1
        return batch
