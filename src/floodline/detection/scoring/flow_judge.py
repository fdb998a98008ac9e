"""A flow model beside the judge. Each second it scores the unfinished flows of a lane's sampled packets.

A model from another network flags many ordinary flows, so flagged flows alone raise nothing. They must be
many, nearly all of the lane, well above its usual rate, and stay so for some seconds.
"""

import numpy as np
from numpy.typing import NDArray

from floodline.detection.tracking.verdicts import FlowScore
from floodline.errors import InputError
from floodline.measure.flow_schema import FLOW_FAMILY, FLOW_FEATURE_VERSION, FLOW_FEATURES
from floodline.measure.flows.meter import FlowMeter
from floodline.measure.meter import Meter, Tick
from floodline.measure.state import TICKS_A_SECOND
from floodline.model.file import Model
from floodline.traffic.record import RECORD, SECOND, Batch

_CAPACITY = 1 << 18  # flows; a faster flood leaves fewer of the sampled ones to be found
_LANES_A_SECOND = 64

_LEAST_FLOWS_A_SECOND = 100
_LEAST_SHARE = 0.8
_LEAST_RISE = 3  # times the usual rate
_LEAST_SECONDS = 3


def check_measurable(model: Model) -> None:
    """Refuse a model whose columns the flow meter cannot supply with the meaning that it learned."""
    manifest = model.manifest
    foreign = [column for column in manifest.columns if column not in FLOW_FEATURES]
    if manifest.family != FLOW_FAMILY or foreign:
        example = f", such as {foreign[0]!r}" if foreign else ""
        raise InputError(
            f"{model.path}: was trained on a table whose columns cannot be measured from packets{example}; "
            "train on a CICFlowMeter table, or on one from 'floodline flows'"
        )
    if manifest.feature_version != FLOW_FEATURE_VERSION:
        raise InputError(
            f"{model.path}: was trained on a table whose columns cannot be measured from packets: version "
            f"{manifest.feature_version} of the flow features, not {FLOW_FEATURE_VERSION}; train it again"
        )


class FlowJudge:
    def __init__(self, model: Model) -> None:
        check_measurable(model)
        if model.manifest.sequence_length > 1:
            raise InputError(
                f"{model.path}: reads sequences of finished flows, so it runs in `score`; "
                "for `detect`, train it without --sequences, or on windows"
            )
        self.model = model
        self._columns = [list(FLOW_FEATURES).index(column) for column in model.manifest.columns]
        self._flows = FlowMeter(capacity=_CAPACITY, keeps_ended=False)
        self._waiting = Batch(np.zeros(0, RECORD), np.frombuffer(b"", np.uint8))
        self._latest_time = 0
        self._scores: dict[int, FlowScore] = {}  # by lane
        self._second, self._room = 0, 0

    def follow(self, batch: Batch) -> None:
        """Take the rows that the meter is about to count. They wait, so that no tick sees its future."""
        self._count(len(self._waiting.rows))
        self._waiting = batch

    def __call__(self, meter: Meter, tick: Tick, suspected: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which windows it takes for an attack. Those `suspected` by the judge are scored as evidence."""
        windows = tick.windows
        # Without a baseline, a busy server whose flows the model dislikes would be a flood.
        surge_pps = np.maximum(_LEAST_RISE * windows["usual_pps"], _LEAST_FLOWS_A_SECOND)
        is_surging = windows["packets"] >= surge_pps
        if self._second != tick.number // TICKS_A_SECOND:
            self._second, self._room = tick.number // TICKS_A_SECOND, _LANES_A_SECOND
            oldest = tick.number - 2 * TICKS_A_SECOND
            self._scores = {lane: score for lane, score in self._scores.items() if score.tick >= oldest}
        lanes = windows["lane"].tolist()
        due = [
            number
            for number in np.argsort(-windows["packets"], kind="stable").tolist()
            if (suspected[number] or is_surging[number]) and self._is_due(lanes[number], tick)
        ][: self._room]
        if due:
            self._room -= len(due)
            self._count_until(tick.end - tick.shift)
        for number in due:
            self._score(meter, tick, windows[number], bool(is_surging[number]))
        return np.where(is_surging, list(map(self._streak, lanes)), 0) >= _LEAST_SECONDS

    def score_of(self, lane: int) -> FlowScore | None:
        """The latest, if it is recent."""
        return self._scores.get(lane)

    def _is_due(self, lane: int, tick: Tick) -> bool:
        return lane not in self._scores or tick.number - self._scores[lane].tick >= TICKS_A_SECOND

    def _score(self, meter: Meter, tick: Tick, window: np.void, is_surging: bool) -> None:
        lane = int(window["lane"])
        rows = meter.recent_rows(lane, tick.end - SECOND)
        flows = self._flows.flows_of(rows)
        _, first, of_packet = np.unique(flows.identities, return_index=True, return_inverse=True)
        probabilities = self.model.predict(flows.features[first][:, self._columns].astype(np.float32))
        flagged = probabilities >= self.model.manifest.threshold
        weights = rows["weight"][flows.found]
        flagged_shares = flagged[of_packet] * weights / weights.sum()
        # A packet stands for a part of its flow, so that a few long flows never count as many.
        flows_a_second = window["packets"] * (flagged_shares / np.maximum(flows.sent, 1)).sum()
        is_flagged = flagged_shares.sum() >= _LEAST_SHARE and flows_a_second >= _LEAST_FLOWS_A_SECOND
        streak = self._streak(lane) + 1 if is_surging and is_flagged else 0
        self._scores[lane] = FlowScore(tick.number, len(flagged), int(flagged.sum()), streak)

    def _streak(self, lane: int) -> int:
        return self._scores[lane].streak if lane in self._scores else 0

    def _count_until(self, end: int) -> None:
        """Up to the row that closed the tick: the one at which time crossed its end."""
        is_later = np.concatenate([[self._latest_time >= end], self._waiting.rows["time"] >= end])
        crossings = np.flatnonzero(is_later[1:] & ~is_later[:-1])
        self._count(int(crossings[0]) if len(crossings) else len(self._waiting.rows))

    def _count(self, count: int) -> None:
        rows, data = self._waiting.rows, self._waiting.data
        if count:
            self._flows.count(Batch(rows[:count], data))
            self._waiting, self._latest_time = Batch(rows[count:], data), int(rows["time"][count - 1])
