"""The judge on simulated providers that training never saw: `python -m judge.providers [quiet|floods]`."""

import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from floodline import Incident
from floodline.detection.anomaly.novelty import Novelty
from floodline.detection.detector import Detector
from floodline.detection.scoring.judge import Judge, ModelJudge
from floodline.scenarios import START, Flood, Provider
from floodline.traffic.addresses import Network
from floodline.traffic.lenses import Exporter, going_to
from floodline.traffic.record import SECOND, Batch, joined
from floodline.traffic.reports import as_batch
from judge.build import in_parallel
from judge.measuring import EPOCH

FIRST_SEED = 40_000  # faults were looked for on lower seeds
SAMPLING, SAMPLES_A_SECOND = 1000, 20

_ROUTER = Exporter()
_IN_TIME, _PEAK_TOLERANCE = 3, 0.25
VIEWS = list(product(("NetFlow", "sFlow"), (1, 2)))


class Outcome(NamedTuple):
    vector: str
    is_found: bool  # with an incident on its own target
    is_in_time: bool
    has_true_peak: bool


def incidents_of(provider: Provider, protocol: str, judge: Judge | None = None) -> list[Incident]:
    batches: Iterable[Batch] = (
        provider.samples() if protocol == "sFlow" else map(as_batch, provider.records(_ROUTER))
    )
    detector = Detector(judge or ModelJudge(), novelty=Novelty(), protect=provider.site, ports=provider.ports)
    return [each for batch in batches for each in detector.feed(batch)] + detector.finish()


def quiet_trial(case: tuple[int, int, float, str, int], judge: Judge | None = None) -> list[Incident]:
    seed, hosts, seconds, protocol, directions = case
    provider = Provider(
        seed, hosts=hosts, seconds=seconds, sampling=SAMPLING, directions=directions, floods=0
    )
    return incidents_of(provider, protocol, judge)


def flood_trial(
    case: tuple[int, int, str, int], judge: Judge | None = None
) -> tuple[list[Outcome], list[Incident]]:
    """Thirty victims at once, one in five of them busy. Also returns the incidents that no flood explains."""
    seed, hosts, protocol, directions = case
    rng = np.random.default_rng(seed)
    floods = [
        Flood(
            target="busy" if number % 5 == 0 else "idle",
            samples_per_second=SAMPLES_A_SECOND,
            start=rng.uniform(60, 200),
            seconds=90,
            ramp=0,
        )
        for number in range(30)
    ]
    knobs = {"hosts": hosts, "sampling": SAMPLING, "directions": directions, "late": False}
    provider = Provider(seed, seconds=360, floods=floods, **knobs)
    incidents, outcomes = incidents_of(provider, protocol, judge), []
    arrivals = _arrivals(provider) if protocol == "NetFlow" else {}
    for label in provider.labels:
        own = [each for each in incidents if each.target == label.target]
        due = arrivals.get(label.target, label.start)
        is_in_time = any((each.detected - START).total_seconds() <= due + _IN_TIME for each in own)
        has_true_peak = any(abs(each.peak_pps / label.pps - 1) <= _PEAK_TOLERANCE for each in own)
        outcomes.append(Outcome(label.vector, len(own) == 1, is_in_time, has_true_peak))
    return outcomes, [each for each in incidents if all(each.target != x.target for x in provider.labels)]


def _arrivals(provider: Provider) -> dict[Network, float]:
    """By target, when the records of a flood's first second's worth of samples had come."""
    alone = joined(list(replace(provider, pps=1).records(_ROUTER)))
    arrivals = {}
    for label in provider.labels:
        own = alone[going_to(alone, [label.target])]
        enough = min(np.searchsorted(np.cumsum(own["packets"]), SAMPLES_A_SECOND), len(own) - 1)
        arrivals[label.target] = float(own["arrival"][enough] - EPOCH) / SECOND
    return arrivals


def quiet() -> None:
    sizes = ((20_000, 86_400), (200_000, 3600))
    cases = [(FIRST_SEED + n, *size, *view) for n, (size, view) in enumerate(product(sizes, VIEWS))]
    for case, found in zip(cases, in_parallel(quiet_trial, cases, "Quiet providers", chunk=1), strict=True):
        print(
            case, dict(Counter(each.severity.value for each in found)), [_named(each) for each in found[:5]]
        )


def floods() -> None:
    sizes = (20_000, 20_000, 20_000, 200_000)
    cases = [(FIRST_SEED + 100 + n, hosts, *view) for n, (hosts, view) in enumerate(product(sizes, VIEWS))]
    results = in_parallel(flood_trial, cases, "Flooded providers", chunk=1)
    outcomes = [each for found, _ in results for each in found]
    for field in Outcome._fields[1:]:
        misses = Counter(each.vector for each in outcomes if not getattr(each, field))
        print(f"{field}: {len(outcomes) - misses.total()} of {len(outcomes)}; not: {dict(misses)}")
    print("All three:", sum(all(each[1:]) for each in outcomes))
    print("Other incidents:", [_named(each) for _, others in results for each in others])


def _named(incident: Incident) -> str:
    return f"{incident.target} {incident.vectors[0].name} {incident.peak_pps:,} pps"


if __name__ == "__main__":
    for part in (each for each in (floods, quiet) if each.__name__ in sys.argv or not sys.argv[1:]):
        part()
