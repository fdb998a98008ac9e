"""Runs functions in a child process, which is killed when it takes too much memory or processor time.

A library cannot be interrupted inside one operation, and only Linux enforces a cap on a process's memory, so
the parent measures the child while it waits. Processor time is counted, as a busy machine is not the
input's fault. This bounds resources only: the child has the parent's rights.
"""

import os
import pickle
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import IO, Any, NamedTuple, TypeVar, cast

Result = TypeVar("Result")

_CHECK_EVERY = 0.02  # seconds
_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Limits(NamedTuple):
    memory: int  # resident bytes of the whole child
    seconds: float  # of processor time, for one call


class WorkerError(Exception):
    """The child was killed, or crashed. The message follows the name of what it worked on."""


class MemoryLimitError(WorkerError):
    """A smaller piece of work may fit."""


class Worker:
    """One child, which ends with this object or this process. It takes one call at a time."""

    def __init__(self) -> None:
        import psutil

        self._child = subprocess.Popen(
            [sys.executable, "-P", "-c", _CHILD, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # the terminal's signals are for the parent
        )
        self._requests, self._answers = cast(
            tuple[IO[bytes], IO[bytes]], (self._child.stdin, self._child.stdout)
        )
        self.close = weakref.finalize(self, _end, self._child)
        self._exchanges = ThreadPoolExecutor(1)  # Windows cannot wait on a pipe with a timeout
        try:
            # On Windows, a virtual environment's `python` only launches the real one.
            self._process = psutil.Process(int(self._answers.readline()))
        except ValueError:
            raise WorkerError(f"needs a second process, and {sys.executable} does not start") from None

    @property
    def is_running(self) -> bool:
        return self._child.poll() is None

    def call(self, limits: Limits, function: Callable[..., Result], *arguments: object) -> Result:
        """Returns or raises what `function` does. It and its arguments are pickled."""
        import psutil

        try:
            start = self._seconds()
            exchange = self._exchanges.submit(self._exchange, pickle.dumps((function, arguments)))
            while wait([exchange], _CHECK_EVERY).not_done:
                if self._process.memory_info().rss > limits.memory:
                    raise MemoryLimitError(f"takes over {limits.memory >> 20:,} MiB of memory")
                if self._seconds() - start > limits.seconds:
                    raise WorkerError(f"takes over {limits.seconds:,.0f} s of processor time")
            result, error = exchange.result()
        except (EOFError, OSError, pickle.UnpicklingError, psutil.NoSuchProcess) as cause:
            self.close()
            raise WorkerError("crashes the library that reads it") from cause
        except BaseException:
            self.close()
            raise
        if error:
            raise error
        return cast(Result, result)

    def _seconds(self) -> float:
        times = self._process.cpu_times()
        return float(times.user + times.system)

    def _exchange(self, request: bytes) -> Any:
        pickle.dump(request, self._requests)
        self._requests.flush()
        return pickle.load(self._answers)


def _end(child: subprocess.Popen[bytes]) -> None:
    child.kill()
    with suppress(OSError), child:  # closes the pipes, and waits
        pass


def serve() -> None:
    """The child's side. It works on a second thread, so that it sees at once when the parent is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows sends Ctrl-C to every process of a console
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints is no answer
    answers.write(b"%d\n" % os.getpid())
    answers.flush()

    def answer(request: bytes) -> None:
        try:
            try:
                function, arguments = pickle.loads(request)
                outcome = pickle.dumps((function(*arguments), None))
            except Exception as error:  # noqa: BLE001 (raised again in the parent)
                outcome = pickle.dumps((None, error))
            answers.write(outcome)
            answers.flush()
        except BaseException:  # noqa: BLE001 (the parent would wait for ever)
            os._exit(1)

    work = ThreadPoolExecutor(1)
    try:
        while True:
            work.submit(answer, pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)
