"""The sample of a target's ordinary traffic, against which a filter's cost is measured."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from floodline.detection.explain.naming import VectorSample
from floodline.detection.samples import join_rows, weight_of
from floodline.detection.tracking.open_incident import Background
from floodline.detection.vectors import CONNECTED_VECTORS
from floodline.measure.classes import CLASSES, TrafficClass
from floodline.measure.flow_memory import COMPLETED
from floodline.traffic.record import Rows

_CARE_FOR_EACH_KIND = 0.1  # so that a filter spares the few DNS answers beside a busy web server
_FEWEST_NEWCOMERS = 8  # rows; a few can be mistakes of the flow memory


class OrdinarySample:
    def __init__(self, backgrounds: Iterable[Background], attack: Sequence[VectorSample]) -> None:
        attack_protocols = np.concatenate([part.rows["protocol"] for part in attack])
        attackers = [part.rows["source_low"] for part in attack if part.name in CONNECTED_VECTORS]
        samples, kinds, rates = [], [np.zeros(0, np.intp)], [np.zeros(0)]
        for background in backgrounds:
            rows = background.rows
            pps = rows["weight"] * (background.pps / weight_of(rows))
            keep = (
                np.ones(len(rows), bool)
                if background.is_certain
                else ~np.isin(rows["protocol"], attack_protocols)
            )
            if attackers:
                keep &= ~np.isin(rows["source_low"], np.concatenate(attackers))
            samples.append(rows.compress(keep))
            rates.append(pps[keep])
            kinds.append(np.full(len(rates[-1]), background.kind))
        self.rows = join_rows(samples)
        self.pps: NDArray[np.float64] = np.concatenate(rates)
        kind = np.concatenate(kinds)
        self.connection_pps = self.pps * (kind == TrafficClass.SYN)
        of_its_kind = self.pps / np.maximum(np.bincount(kind, self.pps, CLASSES)[kind], 1e-12)
        self.cost = _shares(self.pps) + _shares(self.connection_pps) + _CARE_FOR_EACH_KIND * of_its_kind

    def collateral(self, hit: NDArray[np.bool_]) -> tuple[float | None, float | None]:
        """The shares of packets and of new connections that are hit; None where there are none."""
        packets, connections = (
            min(float(_shares(pps) @ hit), 1.0) if pps.any() else None
            for pps in (self.pps, self.connection_pps)
        )
        return packets, connections


def newcomers(syns: Rows, peak_pps: float, usual_pps: float | None) -> list[Background]:
    """Clients beyond the usual ones who connect during a SYN flood: a crowd that no earlier sample shows."""
    rows, usual = syns.compress(syns["deeds"] & COMPLETED != 0), usual_pps or 0
    share = weight_of(rows) / weight_of(syns)
    pps = share * (peak_pps + usual) - usual
    return (
        [Background(TrafficClass.SYN, pps, rows, True)] if len(rows) >= _FEWEST_NEWCOMERS and pps > 0 else []
    )


def _shares(pps: NDArray[np.float64]) -> NDArray[np.float64]:
    return pps / (pps.sum() or 1.0)
