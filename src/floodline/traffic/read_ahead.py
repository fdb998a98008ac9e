"""Reading on a second core. Decoders and decompressors release the interpreter's lock while they work."""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from queue import Empty, Queue
from threading import Event, Thread

from floodline.traffic.record import Batch

_BATCHES_AHEAD = 3


def read_ahead(batches: Generator[Batch, None, None]) -> Iterator[Batch]:
    """The same batches, and the same error after them."""
    ready: Queue[Batch | Exception | None] = Queue(_BATCHES_AHEAD)
    abandoned = Event()

    def read() -> None:
        ending: Exception | None = None
        try:
            with closing(batches):
                for batch in batches:
                    ready.put(batch)
                    if abandoned.is_set():
                        return
        except Exception as error:  # noqa: BLE001 (raised again in the caller's thread)
            ending = error
        ready.put(ending)

    # A daemon, since it may be waiting on a pipe when the user interrupts the program.
    Thread(target=read, name="floodline-reader", daemon=True).start()
    try:
        while isinstance(item := ready.get(), Batch):
            yield item
        if item:
            raise item
    finally:
        abandoned.set()
        with suppress(Empty):
            while True:
                ready.get_nowait()
