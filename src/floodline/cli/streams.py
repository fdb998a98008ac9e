"""What a service needs of its process: signals, and standard streams that may be closed or never read."""

import atexit
import io
import os
import signal
import sys
import threading
from contextlib import suppress
from queue import Full, Queue
from threading import Event, Thread

from floodline.errors import InputError

_MOST_WAITING = 2000  # writes
_SECONDS_AT_EXIT = 2


def fill_closed_streams() -> None:
    """Or the next file to be opened would take a stream's number, and get what is written to that.

    Writing to a closed standard output still fails, so that no result is lost in silence.
    """
    for name, access in ("stdin", os.O_RDONLY), ("stdout", os.O_RDONLY), ("stderr", os.O_WRONLY):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, access)
            os.set_inheritable(descriptor, True)
            file = io.FileIO(descriptor, "r" if name == "stdin" else "w")
            setattr(sys, name, io.TextIOWrapper(file, errors="replace", write_through=True))


def write_unbuffered(descriptor: int, text: str) -> None:
    """A thread that is stuck in one of Python's buffered streams would keep the program from ending."""
    data = text.encode(errors="replace")
    while data := data[os.write(descriptor, data) :]:
        pass


class QueuedStream(io.TextIOBase):
    """Writing neither waits nor fails. What the reader does not take is dropped, and counted."""

    encoding = "utf-8"

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._dropped = descriptor, 0
        self._waiting: Queue[str | Event] = Queue(_MOST_WAITING)
        Thread(target=self._pass_on, name="floodline-notes", daemon=True).start()
        atexit.register(self._wait_a_little)

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        lines = text.count("\n")  # refuses bytes, as a text stream must
        try:
            self._waiting.put_nowait(text)
        except Full:
            self._dropped += lines
        return len(text)

    def _pass_on(self) -> None:
        while True:
            item = self._waiting.get()
            with suppress(OSError):
                if isinstance(item, str):
                    write_unbuffered(self._descriptor, item)
                if self._dropped and self._waiting.empty():
                    dropped, self._dropped = self._dropped, 0
                    write_unbuffered(self._descriptor, f"{dropped:,} lines were dropped: nothing read them\n")
            if isinstance(item, Event):
                item.set()

    def _wait_a_little(self) -> None:
        with suppress(Full):
            self._waiting.put(written := Event(), timeout=_SECONDS_AT_EXIT)
            written.wait(_SECONDS_AT_EXIT)


def stop_and_reload(*, hangup_stops: bool = False) -> tuple[threading.Event, threading.Event]:
    if not hasattr(signal, "SIGHUP"):
        raise InputError("this command needs Linux; those on files, such as detect and train, work here")
    stop, reload = threading.Event(), threading.Event()
    hangup = stop if hangup_stops else reload
    for number, flag in (signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, hangup):
        # On another thread, since the interrupted one may hold the flag's lock.
        signal.signal(number, lambda *_, flag=flag: threading.Thread(target=flag.set).start())
    return stop, reload
