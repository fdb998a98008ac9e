"""Undoes a collector's scaling. nfcapd multiplies each record's packets and bytes by the sampling rate.

Taken as they are, 3,000 packets would be 3,000 observations where the router made one.
"""

from collections.abc import Collection, Mapping
from types import MappingProxyType

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from floodline.traffic.record import MAX_SAMPLING

_COUNTS = ("fwd_packets", "fwd_bytes", "bwd_packets", "bwd_bytes")
_SCOPES = ((), ("exporter",), ("exporter", "interface"))  # that a rate may hold for, the widest first
_FEWEST_RECORDS, _CANDIDATES = 8, 4
_MAJORITY = 2 / 3  # not all: what came before the router announced its rate was stored as it was


class ScaledCounts:
    def __init__(self, stated: Mapping[str, Collection[int]] = MappingProxyType({})) -> None:
        """`stated` has the rates that the file gives for each `exporter_id`."""
        self._stated = stated
        self._found: dict[tuple[object, ...], int] = {}

    def as_sampled(self, flows: pl.DataFrame) -> pl.DataFrame:
        """With the counts that the router made, and its rate as `sampling` where there is one."""
        flows = flows.cast(dict.fromkeys(_COUNTS, pl.Int64), strict=False)
        counts = flows.select(col(_COUNTS).fill_null(0).clip(0)).to_numpy()
        divisors, packets = np.gcd.reduce(counts, axis=1), counts[:, 0] + counts[:, 2]
        is_instant = (flows["duration"].fill_null(0) == 0).to_numpy()
        rates = np.ones(flows.height, np.int64)
        for scope in _SCOPES:
            for key, places in _groups(flows, scope):
                if len(places) >= _FEWEST_RECORDS:
                    wider = self._found.get(key[:-1], 1) if key else 1
                    group = divisors[places], packets[places], is_instant[places]
                    self._found[key] = _likely_rate(*group, wider)
                if rate := self._found.get(key):
                    rates[places] = np.where(divisors[places] % rate, 1, rate)
        for (exporter,), places in _groups(flows, ("exporter_id",)) if self._stated else ():
            for rate in sorted(self._stated.get(str(exporter), ())):
                rates[places[divisors[places] % rate == 0]] = rate
        sampling = pl.lit(pl.Series(rates))
        return flows.with_columns(col(_COUNTS) // sampling, sampling=pl.when(sampling > 1).then(sampling))


def _groups(flows: pl.DataFrame, by: tuple[str, ...]) -> list[tuple[tuple[object, ...], NDArray[np.int64]]]:
    if not by:
        return [((), np.arange(flows.height))]
    groups = flows.select(by).with_row_index().group_by(by).agg("index")
    return [(row[:-1], np.array(row[-1])) for row in groups.iter_rows()]


def _likely_rate(
    divisors: NDArray[np.int64], packets: NDArray[np.int64], is_instant: NDArray[np.bool_], wider: int
) -> int:
    """The largest number that divides most records' counts. A record of one sample has no duration.

    Failing that, the `wider` scope's rate if it fits.
    """
    values, counts = np.unique(divisors, return_counts=True)
    common = values[np.argsort(-counts, kind="stable")[:_CANDIDATES]]
    for rate in sorted({*common.tolist(), int(np.gcd.reduce(common))}, reverse=True):
        if 1 < rate <= MAX_SAMPLING and counts[values % rate == 0].sum() >= _MAJORITY * len(divisors):
            single = is_instant[packets == rate]
            if single.sum() >= _MAJORITY * len(single):
                return int(rate)
    return wider if np.mean(divisors % wider == 0) >= _MAJORITY else 1
