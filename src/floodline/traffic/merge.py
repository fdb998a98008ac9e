"""Several captures as one, in time order.

The next frame is always the earliest of each capture's next, and on a tie that of the capture that
started first. No capture is reordered in itself, so the result does not depend on the batch size.
A capture is opened only when its turn comes, and batches are copied only where captures overlap.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline.errors import InputError
from floodline.traffic.frames import MAX_TUNNEL_DEPTH
from floodline.traffic.record import CARRIER, Batch, joined

MAX_OVERLAPPING = 500  # each holds a file descriptor, and many systems allow 1,024


@dataclass(frozen=True, slots=True)
class PendingCapture:
    """A capture that is not being read yet, and the time of its first row."""

    start: int
    name: str
    batches: Iterator[Batch]


class _OpenCapture:
    def __init__(self, batches: Iterator[Batch]) -> None:
        self.batches = batches
        self.due: NDArray[np.int64] = np.empty(0, np.int64)  # of the rows that are left of the batch

    def has_rows(self) -> bool:
        if not len(self.due) and (batch := next(self.batches, None)):
            self._batch = batch
            self.due = np.maximum.accumulate(batch.rows["time"])  # a row cannot pass the one before it
        return len(self.due) > 0

    def take(self, until: int, *, inclusive: bool) -> tuple[Batch, NDArray[np.int64]]:
        count = self.due.searchsorted(until, "right" if inclusive else "left")
        rows = self._batch.rows[-len(self.due) :][:count]
        due, self.due = self.due[:count], self.due[count:]
        return Batch(rows, self._batch.data), due


def merge_by_time(captures: Sequence[PendingCapture], batch_size: int) -> Iterator[Batch]:
    waiting = deque(sorted(captures, key=lambda capture: capture.start))
    reading: list[_OpenCapture] = []
    while (reading := [capture for capture in reading if capture.has_rows()]) or waiting:
        if waiting and all(waiting[0].start < capture.due[0] for capture in reading):
            if len(reading) == MAX_OVERLAPPING:
                raise InputError(
                    f"{waiting[0].name}: more than {MAX_OVERLAPPING} captures overlap in time; "
                    "join them with mergecap first"
                )
            reading.append(_OpenCapture(waiting.popleft().batches))
            continue
        # Rows are safe to hand out until a batch runs out or another capture starts.
        ends = [int(capture.due[-1]) for capture in reading] + ([waiting[0].start] if waiting else [])
        until = min(ends)
        first_to_end = ends.index(until)
        parts = [capture.take(until, inclusive=rank <= first_to_end) for rank, capture in enumerate(reading)]
        parts = [(batch, due) for batch, due in parts if len(due)]
        if len(parts) == 1:
            yield parts[0][0]
        else:
            yield from _split(_interleave(parts), batch_size)


def _interleave(parts: list[tuple[Batch, NDArray[np.int64]]]) -> Batch:
    order = np.concatenate([due for _, due in parts]).argsort(kind="stable")
    rows = joined([batch.rows for batch, _ in parts])
    pieces, row_count, byte_count = [], 0, 0
    for batch, _ in parts:
        offsets = rows["offset"][row_count : row_count + len(batch.rows)]
        first, last = offsets.min(), offsets[-1] + batch.rows["captured"][-1]
        pieces.append(batch.data[first:last])
        offsets += byte_count - first
        row_count, byte_count = row_count + len(offsets), byte_count + last - first
    data = np.concatenate(pieces)
    data.flags.writeable = False
    return Batch(rows.take(order), data)


def _split(batch: Batch, batch_size: int) -> Iterator[Batch]:
    rows = batch.rows
    while len(rows):
        count = len(rows) if len(rows) <= batch_size else max(batch_size - MAX_TUNNEL_DEPTH, 1)
        while count < len(rows) and rows["kind"][count] == CARRIER:
            count += 1
        yield Batch(rows[:count], batch.data)
        rows = rows[count:]
