"""What a format of flow files consists of, and what its reader is given."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from floodline.tabular.files import TableFile
from floodline.traffic.record import Port, Rows

SIGNATURE_BYTES = 1 << 16  # how far into a file a signature is looked for
UNREADABLE, NOT_IP = "unreadable lines", "not-ip"
UNNAMED_EXPORTER = "the exporter"
_MOST_PORTS = 0xFFFF


class Ports(dict[int, Port]):
    """Routers' interfaces, by the numbers that records have as their `ingress`."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers: dict[Port, int] = {}

    def number(self, port: Port) -> int:
        """0 once there are too many."""
        if port not in self._numbers and len(self) < _MOST_PORTS:
            self._numbers[port] = len(self) + 1
            self[len(self) + 1] = port
        return self._numbers.get(port, 0)


@dataclass(slots=True)
class Reading:
    """The settings for reading a log, and what its reader has to report."""

    sampling: int = 1  # for records that state no rate
    ports: Ports = field(default_factory=Ports)
    notices: list[str] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # lines that gave no record, by reason


class Format(NamedTuple):
    name: str
    signature: bytes  # a pattern that is found in the first bytes of such a file
    # Gives FLOW_RECORD rows, or frames that `records.flow_records` turns into them.
    read: Callable[[TableFile, Reading], Iterator[pl.DataFrame | Rows]]
    flow_signature: bytes = b""  # in a folder, a file that lacks this is one of the program's other logs
