"""Drift: how far a site's ordinary windows lie from those that the shipped judge was trained on.

Every site is unlike the training data in its own way, so that share is only a number. It is a trouble when
it has lately grown well past the site's own level, until that level has caught up.
"""

import json
import math
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from floodline.detection.scoring.judge import SHIPPED_JUDGE
from floodline.model.correction import distances
from floodline.model.preparation import Step, prepare
from floodline.traffic.record import Rows

FAMILIAR = SHIPPED_JUDGE.with_name("familiar.json")  # written by judge/familiar.py
_SHORT_MEMORY_SECONDS, _LONG_MEMORY_SECONDS = 3600, 72 * 3600  # of the two moving averages
_LONGEST_STEP_SECONDS = 60  # so that a silence does not count as time observed
_SETTLING_SECONDS = 6 * 3600
_RISE = 0.25
_MOST_AT_A_TIME = 64


@dataclass(slots=True)
class _Shares:
    """Of unfamiliar windows. The names of the fields are the keys in the stored state."""

    lately: float = 0.0
    usually: float = 0.0
    seconds: float = 0.0
    time: float = 0.0
    reference: int = 0  # the checksum of the file that they were measured against


class Drift:
    def __init__(self, saved: bytes | None = None, familiar: Path = FAMILIAR) -> None:
        reference = json.loads(text := familiar.read_bytes())
        self._space = [Step(name, tuple(columns), numbers) for name, columns, numbers in reference["space"]]
        self._centres, self._radius = np.array(reference["centres"], np.float32), reference["radius"]
        self._shares = _Shares(**json.loads(saved or "{}"))
        if self._shares.reference != (checksum := zlib.crc32(text)):  # else a new judge would look like drift
            self._shares = _Shares(reference=checksum)
        self.counts = {"sampled_windows": 0, "unfamiliar_windows": 0}

    def take(self, ordinary: Rows) -> None:
        if not len(ordinary):
            return
        values = ordinary["features"][:: math.ceil(len(ordinary) / _MOST_AT_A_TIME)]
        is_unfamiliar = distances(prepare(self._space, values), self._centres) > self._radius
        self.counts["sampled_windows"] += len(values)
        self.counts["unfamiliar_windows"] += int(is_unfamiliar.sum())
        shares, share, now = self._shares, float(is_unfamiliar.mean()), float(ordinary["time"][-1]) / 1e6
        step = min(max(now - shares.time, 0.1), _LONGEST_STEP_SECONDS)
        shares.time, shares.seconds = now, shares.seconds + step
        shares.lately += (share - shares.lately) * step / min(shares.seconds, _SHORT_MEMORY_SECONDS)
        shares.usually += (share - shares.usually) * step / min(shares.seconds, _LONG_MEMORY_SECONDS)

    def saved(self) -> bytes:
        return json.dumps(asdict(self._shares)).encode()

    def troubles(self) -> dict[str, str]:
        shares = self._shares
        if shares.seconds < _SETTLING_SECONDS or shares.lately < shares.usually + _RISE:
            return {}
        return {
            "drift": f"The traffic has changed: lately {shares.lately:.0%} of the ordinary windows are "
            f"unlike the judge's training data, where {shares.usually:.0%} is usual here. "
            "Check the inputs, and mark any wrong verdict"
        }
