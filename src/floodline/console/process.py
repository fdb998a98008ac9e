"""The sensor's side of the console: it starts the process, and feeds it the status through a pipe.

Nothing comes back, and the sensor's loop waits for none of this. The console ends when the pipe does.
"""

import logging
import pickle
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING

from floodline.config.fields import endpoint_in_words
from floodline.console.token import token_in
from floodline.errors import InputError
from floodline.sensor.status import Status

if TYPE_CHECKING:  # the console's own process imports this module, and needs no detector
    from floodline.sensor.service import Sensor

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.1
_RESTART_SECONDS = 3
_ON_THIS_HOST = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True, slots=True)
class Charter:
    """The first thing that the console is told."""

    descriptor: int  # of the listening socket
    folder: Path
    token: str
    names: tuple[str, ...]
    notice: str  # for every page


class ConsoleProcess:
    """For a sensor whose settings ask for a console."""

    def __init__(self, sensor: "Sensor", notice: str = "") -> None:
        address, names, folder = sensor.console.listen, sensor.console.names, sensor.folder
        assert address
        token, host = token_in(folder), address[0]
        self.is_local = ip_address(host).is_loopback
        try:
            self._socket = socket.create_server(
                address, family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except OSError as error:
            cause = (error.strerror or "").partition(" (")[0]
            raise InputError(f"cannot serve the console on {endpoint_in_words(address)}: {cause}") from error
        self.url = (
            f"http://{endpoint_in_words((_ON_THIS_HOST.get(host, host), self._socket.getsockname()[1]))}/"
        )
        self.url_with_token = f"{self.url}#token={token}"  # a browser never sends what follows the #
        self._charter = Charter(self._socket.fileno(), folder, token, names, notice)
        self._sensor, self._closing = sensor, threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._keep_running, name="floodline-console", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(2)
        if self._process:
            self._process.kill()  # if it is stuck
        self._thread.join()
        self._socket.close()

    def _keep_running(self) -> None:
        while True:
            try:
                cause = f"status {self._run_once()}"
            except OSError as error:
                cause = str(error)
            if self._closing.is_set():
                return
            log.warning("The console has stopped (%s), and is started again; detection goes on", cause)
            if self._closing.wait(_RESTART_SECONDS):
                return

    def _run_once(self) -> int:
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-m", "floodline.console.server"],  # -P: no imports from this folder
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[self._charter.descriptor],
            process_group=0,  # Ctrl-C is for the sensor
        )
        assert process.stdin
        with suppress(BrokenPipeError), process.stdin as pipe:
            pickle.dump(self._charter, pipe)
            told = None
            while not self._closing.is_set() and process.poll() is None:
                if (status := self._sensor.status) is not told:
                    pickle.dump(_slimmed(told := status), pipe)
                    pipe.flush()
                self._closing.wait(_LOOK_SECONDS)
        return process.wait()


def _slimmed(status: Status) -> Status:
    """The console reads incidents from the store. Those in the status serve only its metrics."""
    incidents = tuple(
        replace(
            incident,
            timeline=replace(incident.timeline, attack_pps=(), other_pps=()),
            filter=replace(incident.filter, rules=()),
            other_filters={},
            top_sources=(),
        )
        for incident in status.incidents
    )
    return replace(status, incidents=incidents)
