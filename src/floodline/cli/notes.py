"""What the program says on standard error: notes and progress."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

from floodline.views.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 1.0


def note(message: str) -> None:
    """One line, whatever a file name or a packet put into the message."""
    with suppress(OSError):  # that nobody listens is no reason to give up the work
        sys.stderr.write(f"{printable(message)}\n")


class NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int | None], None] | None]:
    """A callback for the bytes read and their total. Its bar shows on a terminal, once a run proves long."""
    if not sys.stderr.isatty():
        yield None
        return
    due = time.monotonic() + _QUIET_SECONDS
    with ExitStack() as cleanup:
        shown = cache(lambda: cleanup.enter_context(_bar()))

        def advance(done: int, total: int | None) -> None:
            if time.monotonic() >= due:
                shown().update(shown().task_ids[0], completed=done, total=total)

        yield advance


def _bar() -> "Progress":
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        "Reading",
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("", total=None)
    return bar
