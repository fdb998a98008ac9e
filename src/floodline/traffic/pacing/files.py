"""Flow records and packet samples from files, as one run of batches in the traffic's own time."""

from collections.abc import Iterable, Iterator
from itertools import chain
from tempfile import TemporaryFile, gettempdir
from typing import IO

import numpy as np

from floodline.errors import InputError
from floodline.traffic.merge import Timed, merge_by_time
from floodline.traffic.pacing.replay import Replay
from floodline.traffic.record import RECORD, Batch, Rows, copy_of

_BATCH_ROWS = 16384


def replayed(reports: Iterable[Rows | Batch], notices: list[str]) -> Iterator[Batch]:
    """All are read first, as the last record may tell of the first second. A fault in them is raised last."""
    fault = None
    try:
        with TemporaryFile() as flows, TemporaryFile() as samples:
            replay, sample_batches = Replay(flows), 0
            try:
                for report in reports:
                    if not isinstance(report, Batch):
                        replay.add(report)
                    elif len(report.rows):
                        _put_aside(report, samples)
                        sample_batches += 1
            except InputError as error:
                fault = error
            streams = [replay.batches(notices), _take_back(samples, sample_batches)]
            timed = [
                Timed(int(first.rows["time"][0]), "", chain([first], stream))
                for stream in streams
                if (first := next(stream, None))
            ]
            yield from merge_by_time(timed, _BATCH_ROWS)
    except OSError as error:
        raise InputError(f"cannot sort the flows in {gettempdir()}: {error.strerror}; set TMPDIR") from error
    if fault:
        raise fault


def _put_aside(batch: Batch, file: IO[bytes]) -> None:
    """With only the bytes that its rows point to."""
    rows, sizes = copy_of(batch.rows), batch.rows["captured"].astype(np.int64)
    rows["offset"] = sizes.cumsum() - sizes
    np.save(file, rows.view(np.uint8))
    np.save(
        file, batch.data[np.repeat(batch.rows["offset"] - rows["offset"], sizes) + np.arange(sizes.sum())]
    )


def _take_back(file: IO[bytes], batches: int) -> Iterator[Batch]:
    file.seek(0)
    for _ in range(batches):
        rows, data = np.load(file).view(RECORD), np.load(file)
        data.flags.writeable = False
        yield Batch(rows, data)
