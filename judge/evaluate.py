"""The figures of the model card: `python -m judge.evaluate [PART...]`. Run it after `judge.build`."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch
from zlib import crc32

import numpy as np
import polars as pl

import floodline
from floodline import Incident
from floodline.assessment.results import JudgeAssessment
from floodline.detection.scoring.judge import ModelJudge
from floodline.detection.tracking.verdicts import feature_column
from floodline.detection.vectors import vector_family
from floodline.measure.meter import Meter, Tick
from floodline.measure.schema import FEATURES
from floodline.scenarios import ATTACKS, START
from judge import corpus
from judge.build import TABLE, WORK, in_parallel, is_real
from judge.corpus import Recipe
from judge.left_out import novelty_false_alarms, vectors_left_out
from judge.networks import UNDECIDED
from judge.providers import FIRST_SEED, VIEWS, flood_trial
from judge.recordings import DATA, TESTBED_CORPUS, Recording, listed
from judge.trials import FAST_FLOODS, Trial, incidents_in, overlay_trial

_SHARED_LISTS = ("attacks", "ordinary", "lab", "cases", "telemetry")
_LISTS = (*(DATA / f"{name}.tsv" for name in _SHARED_LISTS), TESTBED_CORPUS / "held-out.tsv")
_LENSES = ("whole", "inbound", "sampled", "records")
_ABLATION_PROVIDERS = [(FIRST_SEED + 200 + n, 20_000, *view) for n, view in enumerate(VIEWS)]


class OneFeature:
    """The simplest rule that comes near the judge on whole captures. Under sampling, it is the rate."""

    threshold = 0.5

    def __call__(self, meter: Meter, tick: Tick) -> np.ndarray:
        fruitless = feature_column(tick, "fruitless_packets")
        return 0.99 * (np.where(np.isnan(fruitless), feature_column(tick, "packets"), fruitless) >= 200)


def train_without(name: str, *, rows: pl.Expr | None = None, columns: Sequence[str] = ()) -> Path:
    """One fit on 64% of the scenes, where the shipped judge learns from all."""
    table, model = WORK / "fold.parquet", WORK / f"without-{name}.floodline"
    windows = pl.read_parquet(TABLE).filter(True if rows is None else ~rows)
    windows.with_columns(pl.lit(None, pl.Float32).alias(each) for each in columns).write_parquet(table)
    floodline.train(table, model, split="stratified")
    return model


def _assess(lists: Sequence[Path], lenses: Sequence[str], **judge: Any) -> JudgeAssessment:
    return floodline.assess(lists, lenses=lenses, ignore=UNDECIDED, **judge)


def recordings() -> None:
    for listing in _LISTS:
        assessment = _assess([listing], (*_LENSES, "sampled-records", "midway"), jobs=2)
        for lens, score in assessment.scores.items():
            false = "/".join(map(str, score.false_incidents.values()))
            print(
                f"{listing.name} {lens}: {score.found} of {score.floods} floods; {false} false by severity "
                f"in {score.hours:.2f} h; {score.reached_judge} of {score.recordings} reach the judge"
            )
        for trial in assessment.trials:
            mistakes = [
                f"{each.outcome} {each.flood.target}" for each in trial.findings if each.outcome != "found"
            ]
            mistakes += [f"false {each.vectors[0].name} {each.severity}" for each in trial.false_incidents]
            if mistakes:
                print(f"  {trial.recording.path.name}, {trial.lens}: {', '.join(mistakes)}")


def ablation() -> None:
    scene, newer = pl.col("scene"), [feature.name for feature in FEATURES if feature.version > 1]
    judges: dict[str, Callable[[], dict[str, Any]]] = {
        "shipped": dict,
        "one fit": lambda: {"model": train_without("nothing")},
        "no real traffic": lambda: {"model": train_without("real", rows=is_real())},
        "no networks": lambda: {
            "model": train_without("networks", rows=scene.str.contains(r"^(provider|telemetry)\."))
        },
        "no features of version 2": lambda: {"model": train_without("version-2", columns=newer)},
        "one feature": lambda: {"judge": OneFeature()},
    }
    for name, make in judges.items():
        _print_ablation(name, make())
    with patch("floodline.detection.detector.simpler_causes", return_value={}):
        _print_ablation("no simpler causes", {})


def _print_ablation(name: str, judge: dict[str, Any]) -> None:
    scores = _assess(_LISTS, _LENSES, **judge).scores.values()
    found, floods = (sum(getattr(each, field) for each in scores) for field in ("found", "floods"))
    false = sum(sum(each.false_incidents.values()) for each in scores)
    trials = [
        flood_trial(case, judge.get("judge") or ModelJudge(judge.get("model")))
        for case in _ABLATION_PROVIDERS
    ]
    outcomes = [each for own, _ in trials for each in own]
    print(
        f"{name}: recordings {found} of {floods}, {false} false; providers "
        f"{sum(each.is_found for each in outcomes)} of {len(outcomes)}, "
        f"{sum(len(others) for _, others in trials)} false",
        flush=True,
    )


def is_right(recording: Recording, incidents: tuple[Incident, ...]) -> bool:
    found = [(str(each.target.network_address), each.vectors[0].name) for each in incidents]
    return found == ([(recording.target, recording.vector)] if recording.vector else [])


def overlays() -> None:
    floods = [each for each in listed("attacks") if each.name in FAST_FLOODS]
    pairs = list(product(floods, [each for each in listed("ordinary") if not each.may_train][::4]))
    trials = in_parallel(_overlay, pairs, "Laying floods over ordinary traffic")
    for flood in floods:
        own = [trial for (attack, _), trial in zip(pairs, trials, strict=True) if attack == flood]
        found = [trial for trial in own if trial]
        print(
            f"{flood.name}: found alone in {len(found)} of {len(own)}; at worst after "
            f"{max(each.seconds for each in found):.2f} s, "
            f"{min(each.attack for each in found):.2%} of the attack, "
            f"{max(each.ordinary for each in found):.2%} of ordinary packets, "
            f"{max(each.connections for each in found):.2%} of new connections"
        )


def _overlay(pair: tuple[Recording, Recording]) -> Trial | None:
    return overlay_trial(*pair, delay=crc32(pair[1].name.encode()) % 1200 / 100)


def _outcome(model: Path | None, recipe: Recipe) -> tuple[str, float]:
    scene = recipe.fresh()
    incidents = incidents_in(scene, model)
    if not scene.labels or not incidents:
        return "false alarm" if incidents else "missed" if scene.labels else "quiet", np.nan
    first, *others = incidents
    named = first.vectors[0].name in {label.vector for label in scene.labels}
    is_exact = named and not others and first.target == scene.labels[0].target
    return "right" if is_exact else "found", (first.detected - START).total_seconds() - scene.labels[0].start


def simulated() -> None:
    _score_new_scenes(corpus.simulated(0.3))


def sampled() -> None:
    _score_new_scenes(corpus.sampled(0.2))


def _score_new_scenes(recipes: list[Recipe]) -> None:
    by_scenario = defaultdict(list)
    for recipe, result in zip(
        recipes, in_parallel(partial(_outcome, None), recipes, "New scenes"), strict=True
    ):
        by_scenario[vector_family(recipe.scenario)].append(result)
    for scenario, results in by_scenario.items():
        outcomes, seconds = zip(*results, strict=True)
        delay = f"median {np.nanmedian(seconds):.1f} s" if scenario in ATTACKS else ""
        print(f"  {scenario}: {dict(Counter(outcomes))} {delay}")


if __name__ == "__main__":
    parts = recordings, overlays, simulated, sampled, ablation, vectors_left_out, novelty_false_alarms
    for part in (each for each in parts if each.__name__ in sys.argv or not sys.argv[1:]):
        print(f"== {part.__name__.replace('_', ' ')}", flush=True)
        part()
