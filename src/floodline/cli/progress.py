"""What a long run is doing, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from floodline.cli.notes import note
from floodline.views.text import printable

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def telling(opening: str) -> Iterator[Callable[[str], None]]:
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

    def tell(progress: str) -> None:
        nonlocal last
        if monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = monotonic()
            note(f"[{last - start:.0f} s] {progress}")

    return tell
