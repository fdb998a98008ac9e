"""Lenses by name, and a recording passed through one in bounded memory."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from tempfile import TemporaryFile, gettempdir
from typing import IO

import numpy as np

from floodline.errors import InputError
from floodline.traffic import lenses
from floodline.traffic.addresses import Network, within
from floodline.traffic.record import RECORD, TCP, UDP, Batch, Rows
from floodline.traffic.report_order import in_order
from floodline.traffic.reports import as_batch

USUAL_LENSES = ("whole", "inbound", "sampled", "records", "sampled-records", "midway")

_USUAL_ONE_IN = 100
_ROWS_AT_A_TIME, _MOST_SHARDS = 1 << 19, 512
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, slots=True)
class Lens:
    inbound: bool = False
    one_in: int = 1
    records: bool = False
    midway: bool = False

    @classmethod
    def named(cls, name: str) -> "Lens":
        """From steps joined by hyphens, such as `inbound-sampled:1000-records`."""
        steps, one_in = name.strip().lower().split("-"), 1
        for step in steps:
            if sampled := re.fullmatch(r"sampled(?::([2-9]|[1-9][0-9]{1,5}))?", step):
                one_in = int(sampled[1] or _USUAL_ONE_IN)
            elif step not in ("whole", "inbound", "records", "midway"):
                raise InputError(
                    f"there is no lens {name!r}; use one of {', '.join(USUAL_LENSES)}, "
                    "or join steps as in inbound-sampled:1000-records"
                )
        return cls("inbound" in steps, one_in, "records" in steps, "midway" in steps)

    @property
    def name(self) -> str:
        sampled = "sampled" if self.one_in == _USUAL_ONE_IN else f"sampled:{self.one_in}"
        steps = {"inbound": self.inbound, sampled: self.one_in > 1, "records": self.records}
        return "-".join(step for step, is_on in (steps | {"midway": self.midway}).items() if is_on) or "whole"

    @property
    def keeps_every_packet(self) -> bool:
        """Of the flows that it shows."""
        return self.one_in == 1 and not self.records


def inbound(batches: Iterable[Batch], site: Sequence[Network]) -> Iterator[Batch]:
    """Without what the site sends to others. Traffic between others stays, as it can raise false alarms."""
    for batch in batches:
        rows, is_sent = batch.rows, np.zeros(len(batch.rows), bool)
        for network in site:
            is_sent |= within(rows["source_high"], rows["source_low"], network)
        yield Batch(rows.compress(lenses.going_to(rows, site) | ~is_sent), batch.data)


def sampled(batches: Iterable[Batch], one_in: int, rng: np.random.Generator) -> Iterator[Batch]:
    return (Batch(lenses.sampled(batch.rows, one_in, rng), batch.data) for batch in batches)


def since(batches: Iterable[Batch], time: int) -> Iterator[Batch]:
    return (Batch(batch.rows.compress(batch.rows["time"] >= time), batch.data) for batch in batches)


def exported(batches: Iterable[Batch]) -> Iterator[Batch]:
    records = (lenses.exported(rows, lenses.Exporter()) for rows in _whole_flows(batches))
    return map(as_batch, in_order(records))


def _whole_flows(batches: Iterable[Batch]) -> Iterator[Rows]:
    """The rows in parts that fit in memory, with no flow in two parts."""
    try:
        with TemporaryFile() as spill, ExitStack() as stack:
            count = sum(spill.write(batch.rows.tobytes()) for batch in batches) // RECORD.itemsize
            parts = min(-(-count // _ROWS_AT_A_TIME), _MOST_SHARDS)
            shards = [stack.enter_context(TemporaryFile()) for _ in range(parts)]
            spill.seek(0)
            while len(rows := _read(spill, _ROWS_AT_A_TIME)):
                has_ports = (rows["protocol"] == TCP) | (rows["protocol"] == UDP)
                ports = (rows["source_port"] ^ rows["destination_port"]) * has_ports
                key = (rows["source_low"] * _ODD + rows["destination_low"] + ports) * _ODD
                shard_of = (key >> np.uint64(32)) % np.uint64(parts)
                for number, shard in enumerate(shards):
                    shard.write(rows.compress(shard_of == number).tobytes())
            for shard in shards:
                shard.seek(0)
                yield _read(shard, None)
    except OSError as error:
        raise InputError(
            f"cannot make flow records in {gettempdir()}: {error.strerror}; set TMPDIR"
        ) from error


def _read(file: IO[bytes], rows: int | None) -> Rows:
    return np.frombuffer(file.read(rows * RECORD.itemsize if rows else -1), RECORD)
