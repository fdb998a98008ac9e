"""Runs a graph from a file that anyone may have written, within limits of memory and time."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from floodline.confined import Limits, MemoryLimitError, Worker, WorkerError
from floodline.model.graph import GraphError, Session
from floodline.model.preparation import Values

Result = TypeVar("Result")

MEMORY, _MEMORY_RATIO = 2 << 30, 16  # the runtime holds trees in many times their size in the file
SECONDS, SECONDS_A_ROW = 10.0, 1.0
BYTES_WORTH_AS_LONG_AGAIN = 50 << 20  # of graph
MAX_CLASSES = 1024

_held: list[Session] = []  # in the child


class LimitedSession:
    """Like `Session`, in a child process. A call is cut into parts of `part_rows`, for so many threads."""

    def __init__(self, graph: bytes, part_rows: int, threads: int) -> None:
        self._graph, self._part_rows, self._call_rows = graph, part_rows, part_rows * threads
        self._lock = threading.Lock()
        self._worker: Worker | None = None
        self._refusal: WorkerError | None = None

    def run(self, features: Values, present: Values | None = None) -> Values:
        answers: list[Values] = []
        done = 0
        with self._lock:
            while done < len(features):
                if self._refusal:
                    raise GraphError(f"it {self._refusal}") from self._refusal
                is_new = not (self._worker and self._worker.is_running)
                rows = slice(done, done + self._call_rows)
                try:
                    if is_new:
                        self._worker = Worker()
                        self._call(0, _load, self._graph)
                        self._run(features, present, slice(done, done + 1))  # a loop shows soonest on one row
                        is_new = False
                    answers.append(self._run(features, present, rows))
                    done += len(answers[-1])
                except WorkerError as error:
                    tried = len(features[rows])
                    if isinstance(error, MemoryLimitError) and not is_new and tried > 1:
                        self._call_rows = max(tried // 8, 1)  # a sound graph, such as of many neighbours
                    else:
                        self._refusal = error
                except GraphError:
                    if is_new:
                        self._worker = None
                    raise
        return np.concatenate(answers)

    def _run(self, features: Values, present: Values | None, rows: slice) -> Values:
        part = features[rows]
        return self._call(len(part), _run, part, None if present is None else present[rows], self._part_rows)

    def _call(self, rows: int, function: Callable[..., Result], *arguments: object) -> Result:
        assert self._worker
        size = len(self._graph)
        seconds = (SECONDS + SECONDS_A_ROW * rows) * (1 + size / BYTES_WORTH_AS_LONG_AGAIN)
        return self._worker.call(Limits(MEMORY + _MEMORY_RATIO * size, seconds), function, *arguments)


def _load(graph: bytes) -> None:
    _held.append(Session(graph))


def _run(features: Values, present: Values | None, part_rows: int) -> Values:
    def run(first: int) -> Values:
        rows = slice(first, first + part_rows)
        answer = _held[0].run(features[rows], None if present is None else present[rows])
        if answer.shape[1] > MAX_CLASSES or answer.dtype == object:
            raise GraphError("it does not give a probability for each class")
        return answer

    firsts = range(0, len(features), part_rows)
    if len(firsts) == 1:
        return run(0)
    with ThreadPoolExecutor(len(firsts)) as pool:
        return np.concatenate(list(pool.map(run, firsts)))
