"""Splits the input of `flows` or `score` into jobs, runs them here or on a cluster, and keeps their order."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

import polars as pl

from floodline.cluster.connection import connected
from floodline.errors import InputError
from floodline.read_ahead import Progress
from floodline.tabular.write import CHUNK_ROWS

Job = TypeVar("Job")
Notes = TypeVar("Notes")

Frames = Iterator[pl.DataFrame]
OpenFrames = Generator[pl.DataFrame, None, None]  # they hold their cluster until they end or are closed


def from_captures(
    work: Callable[[Sequence[Path], list[str], Progress | None], Frames],
    paths: Sequence[Path],
    notes: list[str],
    *,
    per_file: bool,
    cluster: str | None,
    progress: Progress | None,
) -> OpenFrames:
    """The frames that `work` makes of all the captures as one stream, or of each in turn."""
    if not per_file and cluster is None:
        yield from work(paths, notes, progress)
        return
    jobs, sizes = _each_capture(paths, notes, for_cluster=cluster is not None)
    if len(jobs) > 1 and not per_file:
        raise InputError(
            "a cluster meters each capture by itself, which cuts a flow that spans two files; "
            "add --per-file to accept that, or leave out --cluster to read them as one stream"
        )
    total, done = sum(sizes), accumulate(sizes)

    def finished(found: list[str]) -> None:
        notes.extend(found)
        if progress:
            progress(next(done), total or None)

    yield from spread(lambda job, found: work(job, found, None), jobs, list, finished, cluster)


def spread(
    work: Callable[[Job, Notes], Frames],
    jobs: Iterable[Job],
    new_notes: Callable[[], Notes],
    finished: Callable[[Notes], None],
    cluster: str | None,
) -> OpenFrames:
    """Each job's frames, made here or on the cluster. `finished` is then given what the job noted."""
    run = partial(_with_notes, work, new_notes)
    with connected(cluster) as workers:
        for item in workers.stream(run, jobs) if workers else (item for job in jobs for item in run(job)):
            if isinstance(item, pl.DataFrame):
                yield item
            else:
                finished(item)


def _with_notes(
    work: Callable[[Job, Notes], Frames], new_notes: Callable[[], Notes], job: Job
) -> Iterator[pl.DataFrame | Notes]:
    """In frames of a fixed size, as a job that is run again goes on after the frames already received."""
    notes = new_notes()
    held: pl.DataFrame | None = None
    for frame in work(job, notes):
        held = frame if held is None else held.vstack(frame)
        while held.height > CHUNK_ROWS:
            yield held.head(CHUNK_ROWS).rechunk()
            held = held.slice(CHUNK_ROWS)
    if held is not None:
        yield held.rechunk()
    yield notes


def _each_capture(
    paths: Sequence[Path], notes: list[str], *, for_cluster: bool
) -> tuple[list[list[Path]], list[int]]:
    """The files of each job, and its bytes."""
    from floodline.traffic.blocks import LATEST_TIME
    from floodline.traffic.captures import find_captures

    found = find_captures(list(map(str, paths)), notes)
    if for_cluster and any(capture.size is None for capture in found):
        raise InputError("a cluster's workers cannot read a pipe; save the capture on shared storage")
    groups = [[capture] for capture in found if (capture.start or 0) <= LATEST_TIME] or [[]]
    # Alone, a capture without packets is an error. Beside another it is a notice, as in one stream.
    groups[0] += [capture for capture in found if (capture.start or 0) > LATEST_TIME]
    jobs = [[Path(capture.path) for capture in group] or list(paths) for group in groups]
    if for_cluster:
        jobs = [[path.absolute() for path in job] for job in jobs]
    return jobs, [sum(capture.size or 0 for capture in group) for group in groups]
