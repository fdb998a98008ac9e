"""Finding surges unlike anything that the site has shown, beside the judge.

It goes by ticks alone, so batches may be cut anywhere. It changes nothing in the meter: until it
reports a lane, the judge sees the same windows as without it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline.detection.episode import Verdict
from floodline.detection.profile import Profile
from floodline.detection.spread import hit_range
from floodline.detection.surges import FEWEST_PACKETS, FEWEST_STALLS, LEAST_RISE, is_fruitless_surge
from floodline.measure.kinds import Kind
from floodline.measure.meter import Meter, Tick
from floodline.measure.schema import FEATURE_NAMES
from floodline.measure.state import CLAIMED, FREE, HOST, TICKS_A_SECOND
from floodline.traffic.addresses import Network, holds
from floodline.traffic.record import UNFOLDED

_LEAST_DISTANCE = 0.6
_LEAST_HISTORY_SECONDS = 20
_STRAYS = 1 / 4  # of a surging lane's packets may be its usual ones, to other hosts
_LEAST_SITE_PPS = 10  # silence teaches nothing
_SUSTAINED_TICKS = 2 * TICKS_A_SECOND
_LONGEST_PAUSE_TICKS = 3 * TICKS_A_SECOND // 2  # a rising lane has a window each second
_LONGEST_LULL_TICKS = 8 * TICKS_A_SECOND  # between pulses that count as one surge

_LESSON_TICKS = 10 * TICKS_A_SECOND
_WINDOWS_A_TICK, _WINDOWS_A_LESSON = 16, 48
_STEADY, _NOISE_PACKETS = 1.5, 10


class _Run(NamedTuple):
    """A lane's series of fruitless windows."""

    began: int
    ticks: int  # that it has lasted, without its lulls
    last_tick: int


class Novelty:
    def __init__(self) -> None:
        self.profile = Profile()
        self.excused: dict[Network, Profile] = {}  # by target, the surges that were marked as false alarms
        self._runs: dict[int, _Run] = {}  # by lane
        self._unlearned: list[tuple[NDArray[np.void], NDArray[np.float32], NDArray[np.bool_]]] = []
        self._lesson_tick = 0

    def __call__(
        self, meter: Meter, tick: Tick, probabilities: NDArray[np.floating], is_suspected: NDArray[np.bool_]
    ) -> list[tuple[int, Verdict]]:
        """The numbers of the windows that show a sustained, novel surge, each with its verdict."""
        if tick.number >= self._lesson_tick:
            self._learn(meter, tick)
        self._set_aside(tick, is_suspected)
        found = []
        has_risen = tick.windows["packets"] >= LEAST_RISE * tick.windows["usual_pps"]
        for number in has_risen.nonzero()[0].tolist():
            window = tick.windows.item(number)
            lane, packets = window[:2]
            is_reported = is_suspected[number] and meter.roles[lane] == CLAIMED
            is_small = packets < (FEWEST_STALLS if tick.features[number, Kind.STALL] else FEWEST_PACKETS)
            if is_small or (is_reported and lane not in self._runs):
                continue
            verdict = Verdict._make((*window, float(probabilities[number]), None))
            began = self._follow(meter, tick, verdict, tick.features[number])
            if began is None or is_reported or not _is_known_well(meter, verdict):
                continue
            surprise = self.profile.surprise_at(tick.features[number])
            if surprise.distance >= _LEAST_DISTANCE and not self._is_excused(
                meter, lane, tick.features[number]
            ):
                is_first = meter.roles[verdict.lane] != CLAIMED
                began = began if is_first else verdict.began
                found.append((number, verdict._replace(began=began, surprise=surprise)))
        return found

    def _is_excused(self, meter: Meter, lane: int, features: NDArray[np.float32]) -> bool:
        """It goes by the range that is hit, since a marked target can be narrower than its lane."""
        if not self.excused or not len(rows := meter.recent_rows(lane)):
            return False
        hit = hit_range(rows, _STRAYS)
        return any(
            holds(target, hit) and shapes.surprise_at(features).distance < _LEAST_DISTANCE
            for target, shapes in self.excused.items()
        )

    def _set_aside(self, tick: Tick, is_suspected: NDArray[np.bool_]) -> None:
        """Windows wait for the next lesson, since their lanes may yet come under suspicion."""
        if len(tick.windows) <= _WINDOWS_A_TICK:
            self._unlearned.append((tick.windows, tick.features, is_suspected))
            return
        step = -(-len(tick.windows) // _WINDOWS_A_TICK)
        some = np.arange(tick.number // _LESSON_TICKS % step, len(tick.windows), step)
        self._unlearned.append((tick.windows[some], tick.features[some], is_suspected[some]))

    def _follow(
        self, meter: Meter, tick: Tick, verdict: Verdict, features: NDArray[np.float32]
    ) -> int | None:
        """When the lane's fruitless surge began, once it has lasted."""
        run = self._runs.pop(verdict.lane, None)
        window = dict(zip(FEATURE_NAMES, features.tolist(), strict=True))
        if not is_fruitless_surge(meter.kind(verdict.lane), window, verdict.usual_pps):
            return None
        if not run or tick.number - run.last_tick > _LONGEST_LULL_TICKS:
            run = _Run(verdict.began, 0, tick.number)
        pause = tick.number - run.last_tick
        ticks = run.ticks + (pause if pause <= _LONGEST_PAUSE_TICKS else 0)
        self._runs[verdict.lane] = _Run(run.began, ticks, tick.number)
        return run.began if ticks >= _SUSTAINED_TICKS or meter.roles[verdict.lane] == CLAIMED else None

    def _learn(self, meter: Meter, tick: Tick) -> None:
        """Only from lanes that were steady, and have come under no suspicion since."""
        unlearned, self._unlearned, self._lesson_tick = self._unlearned, [], tick.number + _LESSON_TICKS
        surged = list(self._runs)
        self._runs = {
            lane: run
            for lane, run in self._runs.items()
            if tick.number - run.last_tick <= _LONGEST_LULL_TICKS
        }
        if not unlearned:
            return
        parts, feature_parts, suspicions = zip(*unlearned, strict=True)
        # Joined as bytes: NumPy is slow to join structured types.
        windows = np.frombuffer(b"".join(parts), tick.windows.dtype)
        lanes = windows["lane"]
        is_frozen = meter.roles != FREE
        is_frozen[surged] = is_frozen[lanes[np.concatenate(suspicions)]] = True
        is_steady = windows["packets"] <= _STEADY * windows["usual_pps"] + _NOISE_PACKETS
        features = np.concatenate(feature_parts)[is_steady & ~is_frozen[lanes]]
        if len(features):
            self.profile.learn(features[:: -(-len(features) // _WINDOWS_A_LESSON)])


def _is_known_well(meter: Meter, verdict: Verdict) -> bool:
    lanes = meter.lanes
    if lanes["learned_seconds"][verdict.lane] < _LEAST_HISTORY_SECONDS:
        return False
    # The two halves of an exchange may be exported far apart, so records look fruitless for a while.
    if (meter.recent_rows(verdict.lane)["known"] & UNFOLDED).any():
        return False
    return bool(lanes["usual_pps"] @ (lanes["level"] == HOST) >= _LEAST_SITE_PPS)
