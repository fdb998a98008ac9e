"""What the program prints: results on standard output, and notes and progress on standard error."""

import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING

import typer

from floodline.views.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

NARROWEST, WIDEST = 40, 100  # columns, for an incident in detail

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 10


def print_json(document: object) -> None:
    typer.echo(json.dumps(document, indent=2))


def print_styled(text: str) -> None:
    """Its colours reach only a terminal, and not even that under NO_COLOR."""
    typer.echo(text, color=False if os.environ.get("NO_COLOR") else None)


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
    due = monotonic() + _QUIET_SECONDS
    with ExitStack() as cleanup:
        shown = cache(lambda: cleanup.enter_context(_bar()))

        def advance(done: int, total: int | None) -> None:
            if monotonic() >= due:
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


@contextmanager
def progress_line(opening: str) -> Iterator[Callable[[str], None]]:
    """A line that changes on a terminal; elsewhere, a plain one now and then."""
    if not sys.stderr.isatty():
        yield _now_and_then()
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(opening) as status:
        yield lambda progress: status.update(Text(printable(progress)))


def _now_and_then() -> Callable[[str], None]:
    start = last = monotonic()

    def report(progress: str) -> None:
        nonlocal last
        if monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = monotonic()
            note(f"[{last - start:.0f} s] {progress}")

    return report
