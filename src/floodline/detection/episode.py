"""An incident in progress: what is gathered about it while the meter still knows."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline.detection.profile import Surprise
from floodline.detection.rates import Peak, Volumes, beyond_usual, peak_of
from floodline.detection.severity import Severity
from floodline.detection.testimony import Testimony
from floodline.measure.kinds import JUDGED_KINDS, KINDS, Kind
from floodline.measure.meter import Meter
from floodline.measure.samples import kept_names, pps_when_drawn
from floodline.measure.schema import FEATURE_NAMES
from floodline.measure.state import (
    CLAIMED,
    EARLIER_ROWS,
    FREE,
    HOST,
    MUTED,
    PACKETS,
    SAMPLE,
    SLOW_SECONDS,
    TICK,
    VOLUME,
)
from floodline.traffic.addresses import Address, Network, address_of
from floodline.traffic.record import SECOND, Rows

_MOST_SNAPSHOTS = 32
_LEAD_IN_SECONDS = 60
_LONGEST_DOUBT_SECONDS = 30
_CALM = 8  # times below the flood's rate
_STEADY = 2  # times the usual rate
_SECONDS_BEFORE_ONSET = 3
_HARD_HIT_PPS = 100
_ANSWERED = FEATURE_NAMES.index("answered")


class Verdict(NamedTuple):
    """A window that the judge took for an attack. The first fields are the meter's."""

    lane: int
    packets: int
    usual_pps: float
    began: int
    ended: int
    probability: float
    surprise: Surprise | None = None  # if it is novelty that speaks, and not the judge


class Strand:
    """One lane's part in an incident."""

    def __init__(
        self, meter: Meter, verdict: Verdict, features: NDArray[np.float32], first_second: int
    ) -> None:
        self.lane = verdict.lane
        self.kind, self.target = meter.kind(self.lane), meter.target(self.lane)
        self.level = int(meter.lanes[self.lane]["level"])
        self.usual_pps = None if math.isnan(verdict.usual_pps) else verdict.usual_pps
        self.began, self.ended = _onset(meter, verdict), verdict.began
        self.peak_packets, self.confidence, self.features = 0, 0.0, features
        self.sampling = int(meter.lanes[self.lane]["sampling"])
        self.has_crept = _has_crept(meter, verdict, features, self.began)
        if self.has_crept:
            self.usual_pps = None
        self.snapshots: list[Rows] = []
        self.is_live, self.testimony = True, Testimony()
        self.surprise, self.is_unknown = verdict.surprise, True
        self.first_second, self.history = first_second, np.zeros((0, len(VOLUME)), np.float32)
        self.sources, self.names = meter.source_sketch(self.lane), kept_names(meter.names(self.lane))
        self._verdicts, self._snapshot_every, self._sampled_from = 0, 1, verdict.began
        meter.roles[self.lane] = CLAIMED
        self.note(meter, verdict, features)
        self.mean_bits = 8 * float(meter.recent_rows(self.lane)["ip_length"].mean())

    def note(self, meter: Meter, verdict: Verdict, features: NDArray[np.float32]) -> None:
        self.ended = max(self.ended, verdict.ended)
        last = self.ended // SECOND
        self._last_second = meter.volumes(np.array([self.lane]), last, last + 1)[0, 0]
        self.confidence = max(self.confidence, verdict.probability)
        self.is_unknown &= verdict.surprise is not None
        if verdict.packets > self.peak_packets:
            self.peak_packets, self.features = verdict.packets, features
        if self._verdicts % self._snapshot_every == 0:
            self.snapshots.append(meter.recent_rows(self.lane, max(self._sampled_from, verdict.began)))
            if len(self.snapshots) > _MOST_SNAPSHOTS:  # thin them evenly over the whole attack
                del self.snapshots[1::2]
                self._snapshot_every *= 2
        self._sampled_from = verdict.ended + 1
        self._verdicts += 1

    def read_history(self, meter: Meter, until: int) -> None:
        # The last second that was read may have been unfinished.
        known = self.history[:-1]
        fresh = meter.volumes(np.array([self.lane]), self.first_second + len(known), until)[0]
        self.history = np.concatenate([known, fresh])

    def let_go(self, meter: Meter, until: int, role: int) -> None:
        self.read_history(meter, until)
        self.sources, self.is_live = np.maximum(self.sources, meter.source_sketch(self.lane)), False
        meter.roles[self.lane] = role

    def attack(self) -> Volumes:
        """For each second of `history`, what came beyond the usual traffic while the attack lasted."""
        seconds = self.first_second + np.arange(len(self.history))
        is_before = seconds < self.began // SECOND
        history = self.history.copy()
        history[seconds == self.ended // SECOND] = self._last_second  # without what came after the verdict
        attack = beyond_usual(history, self.ordinary_pps, history[is_before])
        attack[is_before | (seconds > self.ended // SECOND)] = 0
        return attack

    @property
    def ordinary_pps(self) -> float:
        """An attack that the baseline had already learned still has to count."""
        usual = self.usual_pps or 0.0
        return usual if self.peak_packets > 1.1 * usual else 0.0

    def rows(self) -> Rows:
        return join_rows(self.snapshots)


def _onset(meter: Meter, verdict: Verdict) -> int:
    """When the surge began. The judge may have needed some seconds of it to be convinced."""
    second, usual = verdict.began // SECOND, np.nan_to_num(verdict.usual_pps)
    earlier = meter.history(np.array([verdict.lane]), second - _LONGEST_DOUBT_SECONDS, second)[0]
    is_surging = earlier[::-1] > 1.5 * usual + (verdict.packets - usual) / 4
    seconds = int(np.cumprod(is_surging).sum())
    return max((second - seconds) * SECOND, meter.observed_from) if seconds else verdict.began


def _has_crept(meter: Meter, verdict: Verdict, features: NDArray[np.float32], began: int) -> bool:
    """Whether the lane's baseline and earlier rows are a ramp, which the judge noticed late.

    It can be told only of ACKs, with every packet of both directions: then connections have other lanes.
    """
    is_complete = meter.lanes[verdict.lane]["sampling"] == 1 and features[_ANSWERED] >= 0
    if meter.kind(verdict.lane) != Kind.ACK or not is_complete:
        return False
    second = began // SECOND
    before = meter.history(np.array([verdict.lane]), second - _SECONDS_BEFORE_ONSET, second)
    return bool(np.median(before) > verdict.packets / 4)


class Background(NamedTuple):
    """The target's traffic in one lane, as far as it is not the attack."""

    kind: int
    pps: float
    rows: Rows
    is_certain: bool  # false if nothing shows that it was there before the attack


class Episode:
    def __init__(self, meter: Meter, target: Network, detected: int, shift: int, patience: int) -> None:
        self.target, self.detected, self.shift = target, detected, shift
        self.patience = patience  # a shorter pause does not end it
        self.id = ""  # given when it is first described
        self.severity = Severity.MINOR  # the highest that it was described with
        self.seed = meter.seed  # of the strands' sketches
        self.strands: list[Strand] = []
        self.first_second = max(detected // SECOND - _LEAD_IN_SECONDS, meter.observed_from // SECOND)
        self.read_at = self.shielded_until = detected
        self.by_kind = np.zeros((KINDS, 0), np.float32)  # all packets to the target, by second
        self.background: dict[int, Background] = {}
        self.hosts: dict[Address, Peak] = {}  # of a prefix, those that are hit hard themselves

    @property
    def began(self) -> int:
        return min(strand.began for strand in self.strands)

    @property
    def ended(self) -> int:
        return max(strand.ended for strand in self.strands)

    def live_strands(self) -> Iterator[Strand]:
        return (strand for strand in self.strands if strand.is_live)

    def dwarfs(self, verdict: Verdict) -> bool:
        """Whether a surge is small enough to be a side effect of this attack."""
        return verdict.packets < max(strand.peak_packets for strand in self.strands) / 4

    def absorb(self, other: "Episode") -> None:
        self.strands += other.strands
        self.background |= other.background
        self.hosts |= other.hosts
        self.detected = min(self.detected, other.detected)
        self.patience = max(self.patience, other.patience)
        if other.first_second < self.first_second:
            self.first_second, self.by_kind = other.first_second, other.by_kind

    def read_meter(self, meter: Meter, now: int) -> None:
        """Call this more often than the meter's history turns over."""
        until, self.read_at = (now - 1) // SECOND + 1, now
        for strand in self.live_strands():
            strand.read_history(meter, until)
            strand.sources = np.maximum(strand.sources, meter.source_sketch(strand.lane))
        lanes = meter.lanes_inside(self.target)
        levels = meter.lanes["level"][lanes]
        if self.target.num_addresses > 1:
            self._read_hosts(meter, lanes[levels == HOST], until)
        lanes = lanes[levels == levels.max(initial=0)]
        known = self.by_kind[:, :-1]
        first = self.first_second + known.shape[1]
        fresh = np.zeros((KINDS, max(until - first, 0)), np.float32)
        np.add.at(fresh, meter.lanes["kind"][lanes], meter.history(lanes, first, until))
        self.by_kind = np.concatenate([known, fresh], axis=1)
        began = self.began
        crept = {each.lane for each in self.strands if each.has_crept}
        for lane in sorted(set(lanes.tolist()) - crept):
            if ((seen := _background_of(meter, lane, began)) and lane not in self.background) or (
                seen and seen.kind >= JUDGED_KINDS
            ):
                self.background[lane] = seen

    def _read_hosts(self, meter: Meter, lanes: NDArray[np.intp], until: int) -> None:
        lanes = lanes[np.isin(meter.lanes["kind"][lanes], [strand.kind for strand in self.strands])]
        first = max(self.began // SECOND, until - _LEAD_IN_SECONDS)
        volumes = meter.volumes(lanes, first, until)
        by_host: dict[Address, Volumes] = {}
        for place in np.flatnonzero(volumes[..., PACKETS].max(axis=1, initial=0) >= _HARD_HIT_PPS).tolist():
            lane = meter.lanes[lanes[place]]
            address = address_of(lane["high"], lane["low"])
            attack = beyond_usual(volumes[place], lane["usual_pps"], volumes[place, :0])
            by_host[address] = by_host.get(address, 0) + attack
        for address, attack in by_host.items():
            peak = peak_of(attack, min((self.ended - self.began) / SECOND, until - first))
            self.hosts[address] = max(peak, self.hosts.get(address, peak))

    def close(self, meter: Meter, now: int) -> None:
        now = min(now, max(self.ended + _LEAD_IN_SECONDS * SECOND, self.read_at))
        self.read_meter(meter, now)
        for strand in list(self.live_strands()):
            strand.let_go(meter, (now - 1) // SECOND + 1, FREE)
        lanes = meter.lanes_inside(self.target)
        meter.roles[lanes[meter.roles[lanes] == MUTED]] = FREE


def _background_of(meter: Meter, index: int, began: int) -> Background | None:
    lane = meter.lanes[index]
    kind, usual_pps = int(lane["kind"]), float(lane["usual_pps"])
    rows = join_rows([meter.earlier_rows(index), meter.recent_rows(index)])
    pps = max(float(lane["slow_packets"]) / SLOW_SECONDS, usual_pps)
    is_certain = kind >= JUDGED_KINDS or pps < _STEADY * usual_pps
    before = rows.compress(rows["time"] < began - TICK)
    if kind < JUDGED_KINDS and not usual_pps and not len(before):
        before = _calm_rows(meter, index)
    if kind < JUDGED_KINDS and (len(before) or lane["role"] != FREE):
        # Without a baseline, the rows' weights still tell the rate at which they were drawn.
        sampled_pps = 0.0 if usual_pps else pps_when_drawn(before)
        rows, pps, is_certain = before, max(usual_pps, sampled_pps, len(before) / _LEAD_IN_SECONDS), True
    return Background(kind, pps, rows, is_certain) if len(rows) and kind != Kind.ABORTED else None


def _calm_rows(meter: Meter, index: int) -> Rows:
    """Without a baseline the onset can be put too early. Rows from a much lower rate are ordinary."""
    rows = meter.earlier_rows(index)
    is_calm = len(rows) == EARLIER_ROWS and _CALM * pps_when_drawn(rows) < meter.lanes[index]["packets"]
    return rows.copy() if is_calm and np.ptp(rows["time"]) >= 2 * TICK else rows[:0]


_OPAQUE = np.dtype((np.void, SAMPLE.itemsize))


def join_rows(parts: list[Rows]) -> Rows:
    # NumPy compares and copies structured types field by field; as plain bytes it is ten times faster.
    return np.concatenate([np.zeros(0, _OPAQUE), *(part.view(_OPAQUE) for part in parts)]).view(SAMPLE)
