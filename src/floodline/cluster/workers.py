"""Runs jobs on the connected cluster, and gives their results in the order of the jobs.

A job whose worker dies is run again, so it must have no effects and yield the same items each time.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.metadata import version
from itertools import islice
from typing import Any, TypeVar

import ray
from ray import cloudpickle
from ray.exceptions import RayError, RayTaskError

from floodline.errors import InputError

Job = TypeVar("Job")
Item = TypeVar("Item")

_RETRIES = 3
_JOBS_AHEAD = 2  # for each CPU; their results wait in Ray's store for their turn


class Workers:
    def stream(
        self, work: Callable[[Job], Iterable[Item]], jobs: Iterable[Job], cpus: int = 1
    ) -> Iterator[Item]:
        """All that `work` yields for each job. It is sent once, however many the jobs."""
        nodes = ray.nodes()  # type: ignore[no-untyped-call]
        sizes = [int(node["Resources"].get("CPU", 0)) for node in nodes if node["Alive"]]
        task = ray.remote(_run).options(
            name="floodline", num_cpus=max(min(cpus, max(sizes)), 1), max_retries=_RETRIES
        )
        # As bytes: Ray would hand over arrays read-only, and unpack them before the version is checked.
        shared, own_version = ray.put(_packed(work)), version("floodline")
        started: Iterator[Any] = (task.remote(own_version, shared, _packed(job)) for job in jobs)
        running = deque(islice(started, _JOBS_AHEAD * max(sum(sizes), 1)))
        try:
            while running:
                for reference in running.popleft():
                    yield ray.get(reference)
                running.extend(islice(started, 1))
        except RayTaskError as error:
            # Ray has no error class for a worker that cannot import `_run` itself.
            if isinstance(error.cause, ImportError) or "function failed to import" in str(error.cause):
                cause = str(error.cause).strip().splitlines()[-1]
                raise InputError(
                    f"a worker lacks a package: {cause}; install Floodline with the same extras on every node"
                ) from error
            raise error.cause from error
        except RayError as error:
            raise InputError(f"the cluster could not finish the work: {error}") from error

    def fits(self, fit: Callable[[Job], Item], jobs: Iterable[Job]) -> Iterator[Item]:
        """One result for each job. PyTorch keeps this process's threads, whose number shapes its sums."""
        threads = sys.modules["torch"].get_num_threads() if "torch" in sys.modules else None
        return self.stream(partial(_fitted, fit, threads), jobs, threads or 1)


def _packed(value: object) -> bytes:
    return bytes(cloudpickle.dumps(value))  # type: ignore[no-untyped-call]


def _run(wanted: str, work: bytes, job: bytes) -> Iterator[object]:
    if (found := version("floodline")) != wanted:
        raise InputError(f"a worker has Floodline {found}, and this machine has {wanted}; install the same")
    yield from cloudpickle.loads(work)(cloudpickle.loads(job))


def _fitted(fit: Callable[[Job], Item], threads: int | None, job: Job) -> Iterator[Item]:
    if threads and "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(threads)
    yield fit(job)
