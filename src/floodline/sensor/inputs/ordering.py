"""Several live streams as one, in order of time. A backlog is played at its own times, or not at all."""

import heapq
from collections.abc import Iterable, Iterator

from floodline.traffic.record import SECOND, Batch

_SLICE = SECOND // 40
_TOO_LATE = SECOND // 4


class TimeOrder:
    """For any rows with a `time`. Batches are cut, never copied, so the order holds to within a slice."""

    def __init__(self, now: int) -> None:
        self.reached = now
        self.late = 0  # rows that were left out: they would have counted as a burst at the time reached

    def pass_until(self, time: int) -> None:
        self.reached = max(self.reached, time)

    def merged(self, streams: Iterable[Iterator[Batch]]) -> Iterator[Batch]:
        for batch in heapq.merge(*map(_slices, streams), key=lambda batch: int(batch.rows["time"][0])):
            times = batch.rows["time"]
            if times.min() < self.reached - _TOO_LATE:
                rows = batch.rows.compress(times >= self.reached - _TOO_LATE)
                self.late += len(times) - len(rows)
                batch = Batch(rows, batch.data)
            if len(batch.rows):
                self.pass_until(int(batch.rows["time"][-1]))
                yield batch


def _slices(batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        rows = batch.rows
        while len(rows):
            is_beyond = rows["time"] > rows["time"][0] + _SLICE
            count = int(is_beyond.argmax()) or len(rows)
            yield Batch(rows[:count], batch.data)
            rows = rows[count:]
