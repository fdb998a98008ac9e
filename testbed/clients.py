"""Ordinary users of the server, over the kernel's own TCP and UDP, and how they fare."""

import socket
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from ipaddress import ip_network
from random import Random
from typing import NamedTuple

from testbed.lab import Host
from testbed.services import DOWNLOAD, DOWNLOAD_BYTES, PAGES, ZONE
from testbed.site import CLIENT_NETWORKS, SERVER_ADDRESSES
from testbed.visitors import dns_query

_TIMEOUT = 2
_ADDRESSES = 120  # of each family

Visit = Callable[[str, str, Random], bool]


class Outcome(NamedTuple):
    attempts: int
    success_rate: float
    median_seconds: float | None  # of those that succeeded


def _fetch(source: str, server: str, sizes: Sequence[tuple[str, int]]) -> bool:
    with closing(HTTPConnection(server, 80, _TIMEOUT, (source, 0))) as connection:
        for path, size in sizes:
            connection.request("GET", path)
            if len(connection.getresponse().read()) != size:
                return False
    return True


def _browse(source: str, server: str, random: Random) -> bool:
    return _fetch(source, server, random.choices(list(PAGES.items()), [6, 3, 1], k=random.randint(1, 4)))


def _download(source: str, server: str, random: Random) -> bool:
    return _fetch(source, server, [(DOWNLOAD, DOWNLOAD_BYTES)])


def _look_up(source: str, server: str, random: Random) -> bool:
    query = dns_query(ZONE, random)
    with socket.socket(socket.AF_INET6 if ":" in server else socket.AF_INET, socket.SOCK_DGRAM) as client:
        client.settimeout(_TIMEOUT)
        client.bind((source, 0))
        client.sendto(query, (server, 53))
        answer = client.recv(512)
    return answer[:2] == query[:2] and answer[6:8] == b"\0\1"


# How each kind visits, how many do so at once, and their mean pause in seconds.
_KINDS: dict[str, tuple[Visit, int, float]] = {
    "web": (_browse, 8, 0.16),
    "bulk": (_download, 1, 0.5),
    "dns": (_look_up, 4, 0.02),
}


class Clients:
    """About 50 web visits and 200 DNS questions a second, times `load`, and downloads."""

    def __init__(
        self, host: Host, *, load: float = 1, seed: int = 0, versions: Sequence[int] = (4, 6)
    ) -> None:
        self._families = [int(version == 6) for version in versions]
        self._stopping = threading.Event()
        self._visits: list[tuple[str, float, float | None]] = []  # kind, start, seconds unless it failed
        self._threads = [
            threading.Thread(target=self._use, args=(host, kind, load, Random(f"{seed} {kind} {number}")))
            for kind, (_, users, _) in _KINDS.items()
            for number in range(users)
        ]
        host.lab.callback(self.stop)
        for thread in self._threads:
            thread.start()

    def outcomes(self, since: float = 0) -> dict[str, Outcome]:
        """By kind, for the finished visits that began after a `time.time()`."""
        outcomes = {}
        for kind in _KINDS:
            tried = [seconds for its, start, seconds in self._visits if its == kind and start >= since]
            good = [seconds for seconds in tried if seconds is not None]
            if tried:
                median = statistics.median(good) if good else None
                outcomes[kind] = Outcome(len(tried), len(good) / len(tried), median)
        return outcomes

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _use(self, host: Host, kind: str, load: float, random: Random) -> None:
        visit, _, pause = _KINDS[kind]
        with host.entered():
            while not self._stopping.wait(random.expovariate(load / pause)):
                family, start = random.choice(self._families), time.time()
                source = ip_network(CLIENT_NETWORKS[family])[random.randint(1, _ADDRESSES)]
                try:
                    succeeded = visit(str(source), SERVER_ADDRESSES[family], random)
                except (OSError, HTTPException):
                    succeeded = False
                self._visits.append((kind, start, time.time() - start if succeeded else None))
