"""Capture files, folders of them and pipes, as one run of batches in time order."""

import os
import stat
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from floodline.errors import InputError, raise_together
from floodline.read_ahead import Progress
from floodline.traffic.blocks import LATEST_TIME
from floodline.traffic.capture_file import CaptureFile, NotACaptureError
from floodline.traffic.merge import PendingCapture, merge_by_time
from floodline.traffic.record import Batch, InputSummary
from floodline.traffic.sources import STANDARD_INPUT, name_of

_PROGRESS_SECONDS = 0.25
_NAMES_SHOWN = 3
_ROWS_OF_ALL_CAPTURES, _SMALL_BATCH = 1 << 18, 2048  # captures that overlap each hold a batch
_WITHOUT_ROWS = LATEST_TIME + 1  # such a capture is read last, for its counts, notices or damage


@dataclass(frozen=True, slots=True)
class _Input:
    path: str
    size: int | None  # None for a pipe, which can be read only once
    start: int | None = None  # the time of its first row, if that was looked up


def read_captures(
    inputs: Sequence[str | os.PathLike[str]],
    summary: InputSummary,
    *,
    batch_size: int = 16384,
    progress: Progress | None = None,
) -> Generator[Batch, None, None]:
    """Read pcap and pcapng files, folders and pipes, compressed or not. `-` is standard input.

    A batch holds whole frames, and at most `batch_size` rows unless one frame alone has more.
    `summary` is kept up to date. `progress` is told the bytes read, and their total if that is known.
    A damaged capture is read up to its fault and the others to their ends; InputError then names each.
    """
    if batch_size < 1:
        raise ValueError("batch_size must be at least 1")
    paths = [os.fspath(path) for path in inputs]
    if not paths:
        raise InputError("no capture was given")
    records_before, notices_before = summary.records, len(summary.notices)
    found = find_captures(paths, summary.notices)
    counter = _ByteCounter(found, progress)
    batch_size = min(batch_size, max(_ROWS_OF_ALL_CAPTURES // max(len(found), 1), _SMALL_BATCH))
    faults: list[InputError] = []

    def up_to_a_fault(path: str) -> Generator[Batch, None, None]:
        try:
            yield from CaptureFile(path, summary, counter.add).batches(batch_size)
        except InputError as error:
            faults.append(type(error)(str(error)))  # without the traceback, which holds the buffers

    with ExitStack() as stack:
        readers = [stack.enter_context(closing(up_to_a_fault(capture.path))) for capture in found]
        if len(readers) == 1:
            yield from readers[0]
        else:
            yield from merge_by_time(list(map(_pending, found, readers)), batch_size)
    counter.report()
    raise_together(faults)
    if summary.records == records_before:
        raise InputError(_why_nothing(paths, summary, summary.notices[notices_before:]))


def find_captures(paths: list[str], notices: list[str]) -> list[_Input]:
    found: dict[tuple[int, int], _Input] = {}
    repeated: list[str] = []

    def add(path: str, status: os.stat_result, *, alone: bool) -> None:
        identity = status.st_dev, status.st_ino
        if identity in found:
            repeated.append(name_of(path))
        elif path == STANDARD_INPUT or not stat.S_ISREG(status.st_mode):
            found[identity] = _Input(path, None)
        else:
            found[identity] = _Input(path, status.st_size, None if alone else _start_of(path))

    for path, status in [(path, _status_of(path)) for path in paths]:
        if not stat.S_ISDIR(status.st_mode):
            try:
                add(path, status, alone=len(paths) == 1)
            except NotACaptureError:  # its header may be damaged, which must not stop the others
                found[status.st_dev, status.st_ino] = _Input(path, status.st_size, _WITHOUT_ROWS)
            continue
        others = []
        for member in _files_under(path):
            try:
                if not Path(member).is_file():  # opening a stray pipe would wait for ever
                    raise NotACaptureError(member)
                add(member, _status_of(member), alone=False)
            except NotACaptureError:
                others.append(os.path.relpath(member, path))
        if others:
            notices.append(f"{path}: passed over what is not a capture: {_first_few(others)}")
    if repeated:
        notices.append(f"read once, though given more than once: {_first_few(repeated)}")
    return list(found.values())


def _status_of(path: str) -> os.stat_result:
    try:
        return os.fstat(0) if path == STANDARD_INPUT else Path(path).stat()
    except OSError as error:
        raise InputError(f"{name_of(path)}: cannot read: {error.strerror}") from error


def _files_under(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot read: {error.strerror}") from error

    return sorted(
        str(Path(root, name)) for root, _, names in os.walk(folder, onerror=refuse) for name in names
    )


def _start_of(path: str) -> int:
    try:
        with closing(CaptureFile(path, InputSummary()).batches(1)) as batches:
            return _first_time(next(batches, None))
    except NotACaptureError:
        raise
    except InputError:  # reading it will say what is wrong
        return _WITHOUT_ROWS


def _first_time(batch: Batch | None) -> int:
    return int(batch.rows["time"][0]) if batch else _WITHOUT_ROWS


def _pending(capture: _Input, batches: Iterator[Batch]) -> PendingCapture:
    if capture.start is not None:
        return PendingCapture(capture.start, capture.path, batches)
    first = next(batches, None)
    return PendingCapture(_first_time(first), name_of(capture.path), chain([first] if first else [], batches))


def _why_nothing(paths: list[str], summary: InputSummary, notices: list[str]) -> str:
    if not summary.frames and len(paths) == len(notices) == 1 and not Path(paths[0]).is_dir():
        return notices[0]
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in summary.skipped.items())
    verdict = (
        f"no packet could be decoded (frames skipped: {reasons})" if summary.frames else "no packets found"
    )
    return "\n".join([f"{_first_few([name_of(path) for path in paths])}: {verdict}", *notices[:_NAMES_SHOWN]])


def _first_few(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


class _ByteCounter:
    """Adds up the bytes read, and passes them on a few times a second."""

    def __init__(self, inputs: list[_Input], progress: Progress | None) -> None:
        sizes = [capture.size for capture in inputs if capture.size is not None]
        self._total = sum(sizes) if len(sizes) == len(inputs) else None
        self._progress = progress
        self._done = 0
        self._next_report = 0.0

    def add(self, count: int) -> None:
        self._done += count
        if time.monotonic() >= self._next_report:
            self.report()

    def report(self) -> None:
        self._next_report = time.monotonic() + _PROGRESS_SECONDS
        if self._progress:
            self._progress(self._done, self._total)
