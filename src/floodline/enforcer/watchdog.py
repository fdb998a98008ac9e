"""A thread that acts when the enforcer's loop has stopped turning."""

import threading
from collections.abc import Callable

_LOOKS = 10  # they are counted, not timed, so a process that was paused as a whole is not taken for hung


class Watchdog:
    """`rescue` is called after `seconds` without a `feed`, and again until it returns True."""

    def __init__(self, seconds: float, rescue: Callable[[], bool]) -> None:
        self._step, self._rescue = seconds / _LOOKS, rescue
        self._missed, self._closing = 0, threading.Event()
        threading.Thread(target=self._watch, name="floodline-watchdog", daemon=True).start()

    def feed(self) -> None:
        self._missed = 0

    def close(self) -> None:
        self._closing.set()

    def _watch(self) -> None:
        is_rescued = False
        while not self._closing.wait(self._step):
            self._missed += 1
            is_rescued = self._missed > _LOOKS and (is_rescued or self._rescue())
