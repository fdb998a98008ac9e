"""The detector: batches in, incidents out. It opens nothing and reads no clock."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from floodline.detection.certainty import ENOUGH_LOG_ODDS, GOING_ON, LONGEST_RUN, evidence_in, may_settle
from floodline.detection.companions import companions_of
from floodline.detection.crowding import make_room
from floodline.detection.describe import describe
from floodline.detection.episode import Episode, Strand, Verdict
from floodline.detection.harmless import is_harmless
from floodline.detection.judge import Judge
from floodline.detection.novelty import Novelty
from floodline.detection.open_episodes import OpenEpisodes
from floodline.detection.relapses import Relapses
from floodline.detection.results import Incident
from floodline.detection.severity import Floors
from floodline.detection.spread import SPREAD_HOSTS, hit_range
from floodline.measure.kinds import Kind
from floodline.measure.meter import NEVER, Meter, Tick
from floodline.measure.schema import FEATURE_NAMES
from floodline.measure.state import BLOCK, CLAIMED, HOST, LANES, MUTED, REGION, SUSPECT, TICK
from floodline.traffic.addresses import Network, holds, meet
from floodline.traffic.record import SECOND, Batch, Port, Rows

if TYPE_CHECKING:
    from floodline.detection.flow_judge import FlowJudge

HOLD = 60 * SECOND  # a pause shorter than this does not end an incident
LONGEST_INCIDENT = 86_400 * SECOND  # then a new one begins, as its timeline must not grow for ever

_TURN = {BLOCK: 0, HOST: 1, REGION: 2}  # a block speaks for its hosts; a region only for what is left
_REPLY_KINDS = {Kind.SYN_ACK, Kind.RST_FIN, Kind.ICMP, Kind.SERVICE, Kind.ACK, Kind.FRAGMENT}
_HOUSEKEEPING_TICKS = 50
_SAME_DESTINATION = FEATURE_NAMES.index("same_destination")


class Detector:
    def __init__(
        self,
        judge: Judge,
        *,
        flow_judge: "FlowJudge | None" = None,
        novelty: Novelty | None = None,
        protect: Sequence[Network] = (),
        ports: Mapping[int, Port] | None = None,
        languages: Sequence[str] = (),
        floors: Floors | None = None,
        seed: int = 0,
    ) -> None:
        """`ports` says what the rows' `ingress` numbers stand for, and may grow while the input is read."""
        self.judge_with(judge, flow_judge)
        self.novelty, self.floors = novelty, floors or Floors()
        self._meter, self._ports = Meter(seed=seed), {} if ports is None else ports
        self.protect(protect)
        self.languages = languages  # of the back ends that need filters of their own
        # Targets under mitigation, which may hide the attack. Their incidents stay open.
        self.shielded: Collection[Network] = ()
        self.witness: Callable[[Meter, Tick, NDArray[np.floating]], None] | None = None  # of each judgement
        self._suspects: dict[int, list[Verdict]] = {}
        self._strands: dict[int, tuple[Strand, Episode]] = {}  # by lane
        self._episodes, self._relapses = OpenEpisodes(), Relapses()
        self._housekeeping_tick = NEVER

    def judge_with(self, judge: Judge, flow_judge: "FlowJudge | None" = None) -> None:
        self._judge, self._flow_judge = judge, flow_judge

    def protect(self, networks: Sequence[Network], *, outgoing: bool = False) -> None:
        self._protected = tuple(networks)
        self._meter.protect(networks, outgoing=outgoing)

    def feed(self, batch: Batch) -> list[Incident]:
        """Take the next rows. Returns the incidents that have ended."""
        if self._flow_judge:
            self._flow_judge.follow(batch)
        return [incident for tick in self._meter.feed(batch) for incident in self._on_tick(tick)]

    def wait_until(self, time: int) -> list[Incident]:
        """Say that no row is coming before a time. Returns the incidents that have ended."""
        ended = [incident for tick in self._meter.wait_until(time) for incident in self._on_tick(tick)]
        if (now := self._meter.own_time(time)) // TICK > self._housekeeping_tick:  # idle ticks are skipped
            ended += self._keep_house(now)
        return ended

    def finish(self) -> list[Incident]:
        """End the input. Returns the incidents that were left."""
        ended = [incident for tick in self._meter.finish() for incident in self._on_tick(tick)]
        return ended + [self._close(episode, self._meter.now) for episode in self._episodes]

    @property
    def meter(self) -> Meter:
        return self._meter

    def open_episodes(self) -> list[Episode]:
        return list(self._episodes)

    def so_far(self, episode: Episode) -> Incident:
        """An open incident as it stands."""
        episode.read_meter(self._meter, self._meter.now)
        return describe(episode, self._ports, self._protected, self.languages, self.floors)

    @property
    def target_packets(self) -> int:
        """How many packets so far went to addresses that are judged."""
        return self._meter.target_packets

    def _on_tick(self, tick: Tick) -> Iterator[Incident]:
        if tick.number >= self._housekeeping_tick:
            yield from self._keep_house(tick.end)
        suspects, self._suspects = self._suspects, {}
        if not len(tick.windows):
            return
        judged = probabilities = self._judge(self._meter, tick)
        if self.witness:
            self.witness(self._meter, tick, judged)
        threshold = self._judge.threshold
        if self._flow_judge:  # it can add a suspicion, and take none away
            alarms = self._flow_judge(self._meter, tick, suspected=judged >= GOING_ON * threshold)
            probabilities = np.maximum(judged, np.where(alarms, threshold, 0.0))
        is_suspected = probabilities >= GOING_ON * threshold
        suspected = np.flatnonzero(is_suspected).tolist()
        confirmed = []
        for number in suspected:
            verdict = Verdict._make((*tick.windows[number].item(), float(probabilities[number]), None))
            if self._meter.roles[verdict.lane] == MUTED:
                continue
            if verdict.lane in self._strands:
                self._go_on(verdict, tick.features[number], tick)
                continue
            kind, level = self._meter.kind(verdict.lane), int(self._meter.lanes[verdict.lane]["level"])
            run = [*suspects.get(verdict.lane, ()), verdict][-LONGEST_RUN:]
            evidence = evidence_in(run, threshold)
            if evidence <= 0 and verdict.lane in suspects:  # any doubt earns a second look, and no more
                continue
            if evidence < ENOUGH_LOG_ODDS or not may_settle(run, threshold, kind, level):
                self._suspects[verdict.lane] = run if evidence > 0 else []
                self._meter.roles[verdict.lane] = SUSPECT
            else:
                turn = self._turn_of(verdict.lane)
                confirmed.append((turn, number, verdict._replace(began=min(each.began for each in run))))
        for _, number, verdict in sorted(confirmed):
            self._confirm(verdict, tick.features[number], tick)
        if self.novelty:
            self._add_novel(self.novelty(self._meter, tick, judged, is_suspected), tick)
        if self._flow_judge:
            self._hear(self._flow_judge, tick.windows["lane"][suspected], judged[suspected] >= threshold)

    def _add_novel(self, verdicts: list[tuple[int, Verdict]], tick: Tick) -> None:
        for number, verdict in sorted(verdicts, key=lambda each: self._turn_of(each[1].lane)):
            if verdict.lane not in self._strands:
                around = self._episodes.around(self._meter.target(verdict.lane))
                if not (around and around.dwarfs(verdict)):
                    self._confirm(verdict, tick.features[number], tick)
            elif self._strands[verdict.lane][0].surprise:
                self._go_on(verdict, tick.features[number], tick)

    def _turn_of(self, lane: int) -> tuple[bool, int]:
        return self._meter.kind(lane) in _REPLY_KINDS, _TURN[int(self._meter.lanes[lane]["level"])]

    def _hear(
        self, flow_judge: "FlowJudge", lanes: NDArray[np.int64], is_judged_attack: NDArray[np.bool_]
    ) -> None:
        for lane, judge_agrees in zip(lanes.tolist(), is_judged_attack.tolist(), strict=True):
            if lane in self._strands:
                self._strands[lane][0].testimony.add(flow_judge.opinion_of(lane), judge_agrees)

    def _keep_house(self, now: int) -> Iterator[Incident]:
        for episode in self._episodes:
            if any(meet(each, episode.target) for each in self.shielded):
                episode.shielded_until = now
            if (
                now - max(episode.ended, episode.shielded_until) > max(HOLD, episode.patience)
                or now - episode.detected > LONGEST_INCIDENT
            ):
                yield self._close(episode, now)
            elif now - episode.read_at > HOLD / 2:
                episode.read_meter(self._meter, now)
        self._housekeeping_tick = now // TICK - 1 + _HOUSEKEEPING_TICKS if any(self._episodes) else NEVER
        self._meter.wake_at(self._housekeeping_tick)

    def _close(self, episode: Episode, now: int) -> Incident:
        self._episodes.remove(episode)
        self._relapses.note_end(episode.target, episode.ended)
        for strand in episode.live_strands():
            del self._strands[strand.lane]
        episode.close(self._meter, now)
        return describe(episode, self._ports, self._protected, self.languages, self.floors)

    def _go_on(self, verdict: Verdict, features: NDArray[np.float32], tick: Tick) -> None:
        strand, episode = self._strands[verdict.lane]
        if verdict.probability < self._judge.threshold:  # a mere doubt does not make it a known attack
            verdict = verdict._replace(surprise=strand.surprise)
        strand.note(self._meter, verdict, features)
        self._add_companions(strand, episode, verdict)
        if strand.level != HOST and not holds(episode.target, strand.target):  # the attack may be moving
            rows = self._meter.recent_rows(verdict.lane, verdict.began)
            is_clear = _is_spread(features) and len(rows) and _ordinary_share(verdict) < 1 / 4
            if is_clear and not holds(episode.target, hit := hit_range(rows, _strays(verdict))):
                self._widen(episode, hit, tick)

    def _confirm(self, verdict: Verdict, features: NDArray[np.float32], tick: Tick) -> None:
        meter, lane = self._meter, verdict.lane
        kind, level, target = meter.kind(lane), meter.lanes[lane]["level"], meter.target(lane)
        if meter.roles[lane] in (MUTED, CLAIMED):  # by another lane, earlier in this tick
            return
        around = self._episodes.around(target)
        if around and any(_reports_for(strand, kind, target) for strand in around.live_strands()):
            meter.roles[lane] = MUTED
            return
        rows = meter.recent_rows(lane, verdict.began)
        if (
            not len(rows)
            or is_harmless(kind, verdict.packets, features, rows)
            or self._are_replies(kind, rows)
        ):
            return
        if level != HOST:
            if not _is_spread(features) or (level == REGION and self._is_explained(lane, rows)):
                return
            target = hit_range(rows, _strays(verdict))
            around = self._episodes.around(target)
        if not make_room(meter, lane, self._strands):
            return
        patience = self._relapses.patience_for(target, verdict.began)
        episode = around or Episode(meter, target, tick.end, tick.shift, patience)
        self._add_companions(self._add_strand(episode, verdict, features), episode, verdict)
        if not around:
            self._episodes.add(episode)
        if level != HOST:
            self._widen(episode, target, tick)
        elif not around and (hit := self._episodes.range_hit_around(target)):
            self._widen(episode, hit, tick)
        if not around:
            episode.read_meter(meter, tick.end)
        self._housekeeping_tick = min(self._housekeeping_tick, tick.number + _HOUSEKEEPING_TICKS)
        meter.wake_at(self._housekeeping_tick)

    def _is_explained(self, region: int, rows: Rows) -> bool:
        """Whether most of a region's traffic goes to hosts and blocks that are, or may be, incidents."""
        lanes = self._meter.lanes
        under = lanes[self._meter.lanes_under(region)]
        suspected = under["packets"][under["role"] == SUSPECT].sum()
        to_victims = self._episodes.are_victims(rows["destination_high"], rows["destination_low"])
        return suspected > lanes[region]["packets"] / 4 or _is_mostly(rows, to_victims)

    def _are_replies(self, kind: Kind, rows: Rows) -> bool:
        """Whether a lane holds a victim's answers to its attacker."""
        return kind in _REPLY_KINDS and _is_mostly(
            rows, self._episodes.are_victims(rows["source_high"], rows["source_low"])
        )

    def _add_companions(self, leader: Strand, episode: Episode, verdict: Verdict) -> None:
        for companion in companions_of(self._meter, leader, verdict):
            if companion.lane in self._strands:
                self._strands[companion.lane][0].note(self._meter, companion, leader.features)
            elif make_room(self._meter, companion.lane, self._strands):
                self._add_strand(episode, companion, leader.features)

    def _add_strand(self, episode: Episode, verdict: Verdict, features: NDArray[np.float32]) -> Strand:
        strand = Strand(self._meter, verdict, features, episode.first_second)
        episode.strands.append(strand)
        self._strands[verdict.lane] = strand, episode
        self._suspects.pop(verdict.lane, None)
        return strand

    def _widen(self, episode: Episode, hit: Network, tick: Tick) -> None:
        """Cover a range, and leave the reporting to the widest lanes."""
        self._episodes.widen(episode, hit)
        under = self._meter.lanes_under(*(each.lane for each in episode.live_strands() if each.level != HOST))
        is_reported_for = np.zeros(LANES, bool)
        is_reported_for[under] = True
        for strand in list(episode.live_strands()):
            self._strands[strand.lane] = strand, episode
            if is_reported_for[strand.lane]:
                strand.let_go(self._meter, (tick.end - TICK) // SECOND + 1, MUTED)
                del self._strands[strand.lane]
        inside = self._meter.lanes_inside(episode.target)
        self._meter.roles[inside[is_reported_for[inside] & (self._meter.roles[inside] != CLAIMED)]] = MUTED


def _is_mostly(rows: Rows, chosen: NDArray[np.bool_]) -> bool:
    return bool(rows["weight"] @ chosen > rows["weight"].sum() / 2)


def _is_spread(features: NDArray[np.float32]) -> bool:
    return bool(features[_SAME_DESTINATION] <= 1 / SPREAD_HOSTS)


def _ordinary_share(verdict: Verdict) -> float:
    seconds = max(verdict.ended - verdict.began, TICK) / SECOND
    return 0.0 if np.isnan(verdict.usual_pps) else verdict.usual_pps * seconds / verdict.packets


def _strays(verdict: Verdict) -> float:
    """How much of a prefix's sample may lie outside the range that is hit."""
    return min(0.03 + 2 * _ordinary_share(verdict), 0.4)


def _reports_for(strand: Strand, kind: Kind, target: Network) -> bool:
    return strand.kind == kind and strand.target != target and holds(strand.target, target)
