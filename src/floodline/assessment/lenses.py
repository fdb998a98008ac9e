"""Lenses by name, and a recording passed through one in bounded memory."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from floodline.errors import InputError
from floodline.traffic import lenses
from floodline.traffic.addresses import Network, within
from floodline.traffic.record import END_OF_TIME, RECORD, Batch, copy_of, joined
from floodline.traffic.reports import as_batch

USUAL_LENSES = ("whole", "inbound", "sampled", "records", "sampled-records", "midway")

_USUAL_ONE_IN = 100
_ROWS_AT_A_TIME = 1 << 18  # each call of the flow cache takes time for all that it holds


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


def lenses_named(names: Sequence[str]) -> list[Lens]:
    return list(dict.fromkeys(map(Lens.named, names or USUAL_LENSES)))


def inbound_batches(batches: Iterable[Batch], site: Sequence[Network]) -> Iterator[Batch]:
    """Without what the site sends to others. Traffic between others stays, as it can raise false alarms."""
    for batch in batches:
        rows, is_sent = batch.rows, np.zeros(len(batch.rows), bool)
        for network in site:
            is_sent |= within(rows["source_high"], rows["source_low"], network)
        yield Batch(rows.compress(lenses.going_to(rows, site) | ~is_sent), batch.data)


def exported_batches(batches: Iterable[Batch]) -> Iterator[Batch]:
    cache, waiting, until = lenses.FlowCache(lenses.Exporter()), [np.zeros(0, RECORD)], 0
    for batch in batches:
        waiting.append(copy_of(batch.rows))
        if sum(map(len, waiting)) >= _ROWS_AT_A_TIME:
            rows, waiting = joined(waiting), waiting[:1]
            until = max(until, int(rows["time"][-1]))
            yield as_batch(cache.feed(rows, until))
    yield as_batch(cache.feed(joined(waiting), END_OF_TIME))
