"""Reading on a second core. Decoders and decompressors release the interpreter's lock while they work."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from queue import Empty, Queue
from threading import Event, Thread
from typing import TypeAlias, TypeVar

Item = TypeVar("Item")
Progress: TypeAlias = Callable[[int, int | None], None]  # takes the bytes read and, if known, their total

_ITEMS_AHEAD = 3
_WAKE_SECONDS = 0.1


def read_ahead(items: Generator[Item, None, None]) -> Iterator[Item]:
    """The same items, and the same error after them."""
    ready: Queue[tuple[Item] | BaseException | None] = Queue(_ITEMS_AHEAD)
    abandoned = Event()

    def read() -> None:
        ending: BaseException | None = None
        try:
            with closing(items):
                for item in items:
                    ready.put((item,))
                    if abandoned.is_set():
                        return
        except BaseException as error:  # noqa: BLE001 (Polars raises Ctrl-C, and its panics, in any thread)
            ending = error
        ready.put(ending)

    def take() -> tuple[Item] | BaseException | None:
        while True:
            with suppress(Empty):  # no signal ends a wait without a limit, once Polars is loaded
                return ready.get(timeout=_WAKE_SECONDS)

    # A daemon, since it may be waiting on a pipe when the user interrupts the program.
    Thread(target=read, name="floodline-reader", daemon=True).start()
    try:
        while isinstance(found := take(), tuple):
            yield found[0]
        if found:
            raise found
    finally:
        abandoned.set()
        with suppress(Empty):
            while True:
                ready.get_nowait()
