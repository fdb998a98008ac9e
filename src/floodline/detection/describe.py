"""Turning a finished episode into an incident."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from floodline.detection.attackers import LaneSources, count_attackers, standing_out
from floodline.detection.episode import Episode, Strand, join_rows
from floodline.detection.evidence import Finding, about_path, explain
from floodline.detection.filters import find_filter
from floodline.detection.ordinary import Ordinary, newcomers
from floodline.detection.rates import Peak, Volumes, peak_of
from floodline.detection.results import Incident, Ingress, Timeline, Vector, Victim
from floodline.detection.severity import Floors, Severity
from floodline.detection.tally import SourceTally, commonest
from floodline.detection.testimony import about_flows
from floodline.detection.vectors import split_into_vectors, weight_of
from floodline.measure.flow_memory import COMPLETED
from floodline.measure.kinds import KINDS, Kind
from floodline.measure.state import LEVELS, PACKETS, VOLUME
from floodline.rules.languages import can_say
from floodline.traffic.addresses import Address, Network, meet
from floodline.traffic.record import SECOND, Port, Rows

_EPOCH = datetime.fromtimestamp(0, UTC)
_MOST_STRAY_SYNS = 0.01
_SMALLEST_VECTOR = 0.01
_MOST_ROWS_OF_A_KIND = 4096
_MOST_PORTS = 16
_MOST_VICTIMS = 1024
_MOST_TIMELINE_STEPS = 600


def describe(
    episode: Episode,
    ports: Mapping[int, Port],
    protected: Sequence[Network],
    languages: Sequence[str],
    floors: Floors,
) -> Incident:
    by_kind: dict[Kind, list[Strand]] = {}
    for strand in episode.strands:
        by_kind.setdefault(strand.kind, []).append(strand)
    volumes = _attack_by_kind(episode)
    series = volumes[..., PACKETS]
    rows = {kind: _sample_of(strands, max(float(series[kind].sum()), 1)) for kind, strands in by_kind.items()}
    parts = split_into_vectors(rows)
    attack = join_rows([part.rows for part in parts])
    usual = {kind: _usual_pps(strands) for kind, strands in by_kind.items()}
    peaks = {kind: _peak(volumes[kind], strands).pps for kind, strands in by_kind.items()}
    findings = [
        Finding(
            part,
            share=part.packets / weight_of(attack),
            peak_pps=peaks[part.kind] * min(part.packets / weight_of(rows[part.kind]), 1),
            usual_pps=usual[part.kind],
            strand=max(by_kind[part.kind], key=lambda strand: strand.peak_packets),
        )
        for part in parts
        if part.packets >= _SMALLEST_VECTOR * weight_of(attack)
    ]
    peak, tally = _peak(volumes.sum(axis=0), episode.strands), SourceTally.of(attack)
    sources = count_attackers(list(map(_sources_of, episode.strands)), tally, episode.seed)
    strays = {kind: _ordinary_share(series[kind], usual[kind]) for kind in by_kind}
    if Kind.SYN in strays:  # its sample has lost its real clients, except those with a slow handshake
        strays[Kind.SYN] = min(strays[Kind.SYN], _MOST_STRAY_SYNS)
    start = _moment(episode, episode.began)
    episode.id = episode.id or hashlib.sha256(f"{episode.target} {start}".encode()).hexdigest()[:12]
    ingress, sender = _ingress(attack, ports), _sender(tally, episode.target, protected)
    background = list(episode.background.values())
    if any(part.name == "syn-flood" for part in parts):
        background += newcomers(rows[Kind.SYN], peaks[Kind.SYN], usual[Kind.SYN])
    search = partial(find_filter, episode.target, parts, Ordinary(background, parts), strays)
    best, top = search(), standing_out(tally)
    is_slow = any(part.name == "slow-connection" for part in parts)
    severity = floors.severity_of(*peak.least, exhausts_a_service=is_slow)
    episode.severity = severity = max(severity, episode.severity, key=attrgetter("rank"))
    return Incident(
        id=episode.id,
        target=episode.target,
        start=start,
        detected=_moment(episode, episode.detected),
        end=_moment(episode, episode.ended),
        vectors=_vectors(findings),
        severity=severity,
        peak_pps=round(peak.pps),
        peak_bps=round(peak.bps),
        packets=round(float(series.sum(dtype=float))),
        victims=_victims(episode, peak, floors),
        sources=sources,
        confidence=round(max(strand.confidence for strand in episode.strands), 4),
        evidence=(
            *explain(episode.target, findings, attack, sources, top),
            *about_path(ingress, sender),
            *about_flows([strand.testimony for strand in episode.strands]),
        ),
        filter=best,
        timeline=_timeline(episode, series),
        ingress=ingress,
        sender=sender,
        top_sources=tuple((address, round(share, 4)) for address, share in top),
        other_filters={
            name: search(name)
            for name in languages
            if not all(can_say(name, each.rule) for each in best.rules)
        },
    )


def _vectors(findings: Sequence[Finding]) -> tuple[Vector, ...]:
    shares: dict[str, float] = defaultdict(float)
    for finding in findings:
        shares["unknown" if finding.strand.is_unknown else finding.part.name] += finding.share
    return tuple(
        Vector(name, round(shares[name], 3)) for name in sorted(shares, key=lambda name: -shares[name])
    )


def _ingress(attack: Rows, ports: Mapping[int, Port]) -> tuple[Ingress, ...]:
    numbers, shares = (each[:_MOST_PORTS].tolist() for each in commonest(attack, "ingress"))
    pairs = zip(numbers, shares, strict=True)
    return tuple(Ingress(*ports[number], round(share, 3)) for number, share in pairs if number in ports)


def _sender(tally: SourceTally, target: Network, protected: Sequence[Network]) -> Address | None:
    return None if not protected or any(meet(each, target) for each in protected) else tally.address(0)


def _victims(episode: Episode, peak: Peak, floors: Floors) -> tuple[Victim, ...]:
    if episode.target.num_addresses == 1:
        return (Victim(episode.target.network_address, round(peak.pps), round(peak.bps), episode.severity),)
    victims = (
        Victim(address, round(own.pps), round(own.bps), floors.severity_of(*own.least))
        for address, own in sorted(episode.hosts.items(), key=lambda each: each[1], reverse=True)
    )
    return tuple(each for each in victims if each.severity.reaches(Severity.MAJOR))[:_MOST_VICTIMS]


def _sources_of(strand: Strand) -> LaneSources:
    attack = strand.attack()[:, PACKETS]
    usual = strand.ordinary_pps * (len(attack) - max(strand.began // SECOND - strand.first_second, 0))
    packets = float(attack.sum()) + usual
    if strand.kind == Kind.SYN:  # clients show themselves without a baseline too, by their handshakes
        rows = strand.rows()
        completed = weight_of(rows[rows["deeds"] & COMPLETED != 0]) / weight_of(rows)
        usual = max(usual, packets * completed * (completed < 1 / 2))
    return LaneSources(strand.sources, packets / strand.sampling, usual / strand.sampling)


def _moment(episode: Episode, time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=(time - episode.shift) // 1000)


def _attack_by_kind(episode: Episode) -> Volumes:
    """The attack by kind and second. Lanes of different levels can hold the same packets."""
    seconds = episode.by_kind.shape[1]
    series = np.zeros((len(LEVELS), KINDS, seconds, len(VOLUME)), np.float32)
    for strand in episode.strands:
        first = strand.first_second - episode.first_second
        attack = strand.attack()[: max(seconds - first, 0)]
        series[strand.level, strand.kind, first : first + len(attack)] += attack
    return series.max(axis=0)  # type: ignore[no-any-return]


def _sample_of(strands: list[Strand], packets: float) -> Rows:
    """The strands' rows, weighted to add up to the attack's packets."""
    samples = [strand.rows() for strand in strands]
    for strand, rows in zip(strands, samples, strict=True):
        rows["weight"] *= max(strand.attack()[:, PACKETS].sum(), 1) / weight_of(rows)
    rows = join_rows(samples)
    rows = rows[:: -(-len(rows) // _MOST_ROWS_OF_A_KIND)].copy()
    rows["weight"] *= packets / weight_of(rows)
    return rows


def _usual_pps(strands: list[Strand]) -> float | None:
    widest = max(strand.level for strand in strands)
    known = [
        strand.usual_pps for strand in strands if strand.level == widest and strand.usual_pps is not None
    ]
    return sum(known) if known else None


def _ordinary_share(attack: NDArray[np.float32], usual_pps: float | None) -> float:
    ordinary = (usual_pps or 0) * np.count_nonzero(attack)
    return min(1.5 * ordinary / max(ordinary + float(attack.sum()), 1), 0.3)


def _peak(attack: Volumes, strands: list[Strand]) -> Peak:
    seconds = (max(strand.ended for strand in strands) - min(strand.began for strand in strands)) / SECOND
    return peak_of(attack, seconds, max(strand.peak_packets - strand.ordinary_pps for strand in strands))


def _timeline(episode: Episode, series: NDArray[np.float32]) -> Timeline:
    attack, other = series.sum(axis=0), np.maximum(episode.by_kind - series, 0).sum(axis=0)
    step = -(-len(attack) // _MOST_TIMELINE_STEPS)
    starts = np.arange(0, len(attack), step)
    widths = np.diff(starts, append=len(attack))
    attack_pps, other_pps = (
        tuple((np.add.reduceat(each, starts) / widths).round(1).tolist()) for each in (attack, other)
    )
    return Timeline(_moment(episode, episode.first_second * SECOND), step, attack_pps, other_pps)
