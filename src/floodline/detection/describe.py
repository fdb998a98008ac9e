"""Turning a finished episode into an incident."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
from numpy.typing import NDArray

from floodline.detection.episode import Episode, Strand, join_rows
from floodline.detection.evidence import Finding, about_path, explain
from floodline.detection.filters import find_filter
from floodline.detection.ordinary import Ordinary, newcomers
from floodline.detection.results import Incident, Ingress, Timeline, Vector, Victim
from floodline.detection.severity import Floors
from floodline.detection.tally import commonest, top_sources
from floodline.detection.testimony import about_flows
from floodline.detection.vectors import split_into_vectors, weight_of
from floodline.measure.kinds import KINDS, Kind
from floodline.measure.samples import distinct_sources
from floodline.measure.state import LEVELS
from floodline.rules.languages import can_say
from floodline.traffic.addresses import Address, Network, address_of, meet
from floodline.traffic.record import SECOND, Port, Rows

_EPOCH = datetime.fromtimestamp(0, UTC)
_MOST_STRAY_SYNS = 0.01
_SMALLEST_VECTOR = 0.01
_MOST_ROWS_OF_A_KIND = 4096
_MOST_PORTS = 16
_MOST_SOURCES = 5
_MOST_TIMELINE_STEPS = 600
_SHORTEST_BURST = SECOND // 100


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
    series = _attack_by_kind(episode)
    rows = {kind: _sample_of(strands, max(float(series[kind].sum()), 1)) for kind, strands in by_kind.items()}
    parts = split_into_vectors(rows)
    attack = join_rows([part.rows for part in parts])
    usual = {kind: _usual_pps(strands) for kind, strands in by_kind.items()}
    peaks = {kind: _peak_pps(series[kind], strands) for kind, strands in by_kind.items()}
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
    peak_pps = max(_peak_pps(series.sum(axis=0), episode.strands), *peaks.values())
    sources = max(distinct_sources(np.maximum.reduce([strand.sources for strand in episode.strands])), 1)
    strays = {kind: _ordinary_share(series[kind], usual[kind]) for kind in by_kind}
    if Kind.SYN in strays:  # its sample has lost its real clients, except those with a slow handshake
        strays[Kind.SYN] = min(strays[Kind.SYN], _MOST_STRAY_SYNS)
    start = _moment(episode, episode.began)
    episode.id = episode.id or hashlib.sha256(f"{episode.target} {start}".encode()).hexdigest()[:12]
    ingress, sender = _ingress(attack, ports), _sender(attack, episode.target, protected)
    background = list(episode.background.values())
    if any(part.name == "syn-flood" for part in parts):
        background += newcomers(rows[Kind.SYN], peaks[Kind.SYN], usual[Kind.SYN])
    search = partial(find_filter, episode.target, parts, Ordinary(background, parts), strays)
    best, top = search(), top_sources(attack, _MOST_SOURCES)
    peak_bps = 8 * peak_pps * float(attack["weight"] @ attack["ip_length"]) / weight_of(attack)
    is_slow = any(part.name == "slow-connection" for part in parts)
    severity = floors.severity_of(peak_pps, peak_bps, exhausts_a_service=is_slow)
    victim = Victim(episode.target.network_address, round(peak_pps), round(peak_bps), severity)
    return Incident(
        id=episode.id,
        target=episode.target,
        start=start,
        detected=_moment(episode, episode.detected),
        end=_moment(episode, episode.ended),
        vectors=_vectors(findings),
        severity=severity,
        peak_pps=round(peak_pps),
        peak_bps=round(peak_bps),
        packets=round(float(series.sum())),
        victims=(victim,) * (episode.target.num_addresses == 1),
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


def _sender(attack: Rows, target: Network, protected: Sequence[Network]) -> Address | None:
    if not protected or any(meet(each, target) for each in protected):
        return None
    top = top_sources(attack, 1)
    return top[0][0] if top else address_of(attack[0]["source_high"], attack[0]["source_low"])


def _moment(episode: Episode, time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=(time - episode.shift) // 1000)


def _attack_by_kind(episode: Episode) -> NDArray[np.float32]:
    """Attack packets by kind and second. Lanes of different levels can hold the same packets."""
    seconds = episode.by_kind.shape[1]
    series = np.zeros((len(LEVELS), KINDS, seconds), np.float32)
    for strand in episode.strands:
        first = strand.first_second - episode.first_second
        packets = strand.attack_packets()[: max(seconds - first, 0)]
        series[strand.level, strand.kind, first : first + len(packets)] += packets
    return series.max(axis=0)  # type: ignore[no-any-return]


def _sample_of(strands: list[Strand], packets: float) -> Rows:
    """The strands' rows, weighted to add up to the attack's packets."""
    samples = [strand.rows() for strand in strands]
    for strand, rows in zip(strands, samples, strict=True):
        rows["weight"] *= max(strand.attack_packets().sum(), 1) / weight_of(rows)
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


def _peak_pps(attack: NDArray[np.float32], strands: list[Strand]) -> float:
    """The busiest second, or the rate of the whole attack if it was shorter."""
    began = min(strand.began for strand in strands)
    if max(strand.ended for strand in strands) - began < SECOND:
        # Packets and time come from the same windows: `attack` runs on past the latest verdict.
        packets = np.zeros((len(LEVELS), KINDS))
        for strand in strands:
            packets[strand.level, strand.kind] += strand.peak_packets - strand.ordinary_pps
        duration = max(strand.peak_ended for strand in strands) - began
        return float(packets.max(axis=0).sum()) * SECOND / max(duration, _SHORTEST_BURST)
    return max(float(attack.max()), *(strand.peak_packets - (strand.usual_pps or 0) for strand in strands))


def _timeline(episode: Episode, series: NDArray[np.float32]) -> Timeline:
    attack, other = series.sum(axis=0), np.maximum(episode.by_kind - series, 0).sum(axis=0)
    step = -(-len(attack) // _MOST_TIMELINE_STEPS)
    starts = np.arange(0, len(attack), step)
    widths = np.diff(starts, append=len(attack))
    attack_pps, other_pps = (
        tuple((np.add.reduceat(each, starts) / widths).round(1).tolist()) for each in (attack, other)
    )
    return Timeline(_moment(episode, episode.first_second * SECOND), step, attack_pps, other_pps)
