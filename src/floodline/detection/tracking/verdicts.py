"""What the judge, the anomaly score and a flow model say of a lane, and the time and ID that reports use."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline.detection.anomaly.profile import Anomaly
from floodline.measure.meter import Tick
from floodline.measure.schema import FEATURE_NAMES
from floodline.traffic.addresses import Network
from floodline.traffic.record import MICROSECOND

_EPOCH = datetime.fromtimestamp(0, UTC)
_COLUMNS = {name: place for place, name in enumerate(FEATURE_NAMES)}


class Verdict(NamedTuple):
    """The first fields are those of the meter's window."""

    lane: int
    packets: int
    usual_pps: float
    began: int
    ended: int
    seconds: float
    samples: float
    least_pps: float
    least_rise: float
    features: NDArray[np.float32]
    probability: float
    anomaly: Anomaly | None = None  # if the novelty score raised it, and not the judge

    @classmethod
    def on(cls, tick: Tick, number: int, probability: float) -> "Verdict":
        return cls._make((*tick.windows.item(number), tick.features[number], float(probability), None))

    def feature(self, name: str) -> float:
        return float(self.features[_COLUMNS[name]])

    @property
    def excess_pps(self) -> float:
        return self.packets - (self.usual_pps if self.usual_pps < self.packets else 0)


def feature_column(tick: Tick, name: str) -> NDArray[np.float32]:
    return tick.features[:, _COLUMNS[name]]


def traffic_time(time: int, shift: int) -> datetime:
    """From the meter's time to the traffic's."""
    return _EPOCH + timedelta(microseconds=(time - shift) // MICROSECOND)


def id_for(target: Network, start: datetime, kind: str = "") -> str:
    return hashlib.sha256(f"{kind}{target} {start}".encode()).hexdigest()[:12]


class FlowScore(NamedTuple):
    """One scoring of a lane's sampled flows."""

    tick: int
    scored: int
    flagged: int
    streak: int  # scorings in a row, up to this one, that looked like a flood


@dataclass(slots=True)
class FlowScores:
    """A lane's scores while it was part of an incident."""

    scored: int = 0
    flagged: int = 0
    judge_agreed: bool = False
    latest: FlowScore | None = None

    def add(self, score: FlowScore | None, judge_agrees: bool) -> None:
        self.judge_agreed |= judge_agrees
        if score and score != self.latest:
            self.scored += score.scored
            self.flagged += score.flagged
            self.latest = score
