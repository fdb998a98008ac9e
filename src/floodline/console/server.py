"""The console's process. Standard input is the pipe from the sensor."""

import os
import pickle
import socket
import sys
import threading
from contextlib import suppress
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from floodline.console.app import make_app
from floodline.console.guard import Guard
from floodline.console.process import Charter
from floodline.console.state import Desk
from floodline.errors import InputError

_MOST_CONNECTIONS = 256
_MOST_HEADER_BYTES = 16 << 10
_IDLE_SECONDS = 10
_NICENESS = 10  # packets come first


class _Impatient(H11Protocol):
    """Uvicorn waits for ever for a request that has begun, and each such wait takes up a connection."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._expect_progress(None)

    def _expect_progress(self, earlier: object) -> None:
        """Another request, or a slow reader's taking more of an answer."""
        progress = self.cycle, self.transport.get_write_buffer_size()
        if progress == earlier:
            self.transport.abort()
        else:
            self.loop.call_later(_IDLE_SECONDS, self._expect_progress, progress)


def _follow(desk: Desk) -> None:
    try:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                desk.hear(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)  # the sensor has gone. What was answered is on the disk


def main() -> None:
    os.nice(_NICENESS)
    try:
        charter: Charter = pickle.load(sys.stdin.buffer)
        desk = Desk(charter.folder, pickle.load(sys.stdin.buffer), charter.notice)
    except EOFError:
        return
    except InputError as error:
        sys.exit(f"floodline: {error}")
    threading.Thread(target=_follow, args=[desk], daemon=True).start()
    config = uvicorn.Config(
        Guard(make_app(desk), charter.token, charter.names),
        http=_Impatient,
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=_MOST_CONNECTIONS,
        h11_max_incomplete_event_size=_MOST_HEADER_BYTES,
        timeout_graceful_shutdown=1,
    )
    uvicorn.Server(config).run([socket.socket(fileno=charter.descriptor)])


if __name__ == "__main__":
    main()
