"""A program that the testbed started, and will end."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

Found = TypeVar("Found")

PATIENCE = 120  # seconds: a first run compiles


class LabError(Exception):
    """The testbed cannot do what it was asked, or will not."""


def wait_for(condition: Callable[[], Found], what: str, seconds: float = PATIENCE) -> Found:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {seconds:g} s in vain for {what}")
        time.sleep(0.01)
    return found


class Process:
    """Leads a process group of its own, so that its children end with it and nothing else does."""

    def __init__(self, name: str, command: Sequence[object], folder: Path) -> None:
        self.name, self._output, self._errors = name, folder / "output", folder / "errors"
        with self._output.open("wb") as output, self._errors.open("wb") as errors:
            self._popen = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
        self.pid = self._popen.pid

    def output(self) -> str:
        return self._output.read_text(errors="replace")

    def errors(self) -> str:
        return self._errors.read_text(errors="replace")

    def is_running(self) -> bool:
        # Without reaping it: until then its id cannot pass to a stranger.
        unreaped = self._popen.returncode is None
        return unreaped and not os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    def wait_for(self, condition: Callable[[], Found], what: str, seconds: float = PATIENCE) -> Found:
        """Gives up at once if the program has ended."""

        def holds() -> Found:
            was_running, found = self.is_running(), condition()
            if not (found or was_running):
                raise LabError(f"{self.name} ended before {what}")
            return found

        try:
            return wait_for(holds, what, seconds)
        except LabError as error:
            raise LabError(f"{error}\n{self._last_words()}") from None

    def wait_until_it_says(self, words: str) -> None:
        self.wait_for(lambda: words in self.errors() + self.output(), f"{words!r} from {self.name}")

    def finish(self, seconds: float = PATIENCE) -> str:
        """Wait for it to succeed. Returns its output."""
        self.wait_for(lambda: not self.is_running(), f"the end of {self.name}", seconds)
        if self.stop():
            raise LabError(f"{self.name} failed\n{self._last_words()}")
        return self.output()

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Returns its exit status."""
        if self._popen.returncode is None:
            os.killpg(self.pid, how)
            with suppress(LabError):
                wait_for(lambda: not self.is_running(), "its end", 10)
            os.killpg(self.pid, signal.SIGKILL)
        return self._popen.wait()

    def cpu_seconds(self) -> float:
        return time.clock_gettime(~self.pid << 3 | 2)  # the clock that clock_getcpuclockid(3) gives

    def megabytes(self) -> float:
        """Resident now."""
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    def _last_words(self) -> str:
        return self.output()[-1000:] + self.errors()[-3000:]
