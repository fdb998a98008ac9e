"""Which values of a field carry a sample's weight."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from floodline.traffic.addresses import Address, address_of
from floodline.traffic.record import KNOWN_PORTS, TCP, UDP, Rows


def with_ports(rows: Rows) -> Rows:
    protocol = rows["protocol"]
    return rows.compress((rows["known"] & KNOWN_PORTS != 0) & ((protocol == TCP) | (protocol == UDP)))


def commonest(rows: Rows, field: str) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The field's values and their shares of the weight, largest first."""
    values, places = np.unique(rows[field], return_inverse=True)
    weights = np.bincount(places, rows["weight"])
    order = np.argsort(-weights, kind="stable")
    return values[order].astype(np.int64), weights[order] / weights.sum()


def top_sources(rows: Rows, most: int) -> list[tuple[Address, float]]:
    """The sources that sent the most, with their shares. One seen once says nothing, and is left out."""
    sources = list(zip(rows["source_high"].tolist(), rows["source_low"].tolist(), strict=True))
    seen = Counter(sources)
    weights: dict[tuple[int, int], float] = {}
    for source, weight in zip(sources, rows["weight"].tolist(), strict=True):
        if seen[source] > 1:
            weights[source] = weights.get(source, 0) + weight
    total = float(rows["weight"].sum(dtype=float))
    largest = sorted(weights, key=weights.__getitem__, reverse=True)[:most]
    return [(address_of(*source), weights[source] / total) for source in largest]
