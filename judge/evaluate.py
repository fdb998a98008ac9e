"""Score the judge's recipe on data that its training did not see. Run it after `judge.build`."""

import sys
from collections import Counter, defaultdict
from functools import partial
from itertools import product
from pathlib import Path
from zlib import crc32

import numpy as np
import polars as pl

import floodline
from floodline import Incident
from floodline.scenarios import ATTACKS, START
from floodline.tables.window_labels import family_of
from floodline.traffic.captures import read_captures
from floodline.traffic.record import SECOND, InputSummary
from judge import corpus
from judge.build import TABLE, WORK, in_parallel
from judge.corpus import Recipe
from judge.left_out import novelty_false_alarms, vectors_left_out
from judge.recordings import Recording, listed, merged
from judge.trials import FAST_FLOODS, Trial, incidents_in, overlay_trial


def train_without(name: str, rows: pl.Expr) -> Path:
    """The shipped judge's fit, with two folds instead of five to choose its threshold."""
    table, model = WORK / "fold.parquet", WORK / f"without-{name.replace('/', '-')}.floodline"
    pl.read_parquet(TABLE).filter(~rows.fill_null(False)).write_parquet(table)
    floodline.train(table, model, folds=2)
    return model


def is_right(recording: Recording, incidents: tuple[Incident, ...]) -> bool:
    found = [(str(each.target.network_address), each.vectors[0].name) for each in incidents]
    return found == ([(recording.target, recording.vector)] if recording.vector else [])


def origins_left_out() -> None:
    recipes, right, wrong = corpus.recorded(), Counter[str](), []
    recordings = listed("attacks") + listed("ordinary")
    models = {
        origin: train_without(
            origin, pl.col("scene").is_in([f"{each.name}.pcap" for each in recipes if origin in each.origins])
        )
        for origin in sorted({each.origin for each in recordings if each.may_train})
    }
    for recording in recordings:
        model = models.get(recording.origin)  # the shipped judge saw nothing of the other origins
        group = "required" if recording.is_required else "stretch" if recording.vector else "ordinary"
        outcomes = {group: is_right(recording, floodline.detect(recording.path, model=model).incidents)}
        if not recording.vector:
            outcomes["ordinary at 20 times"] = not incidents_in(recording.scene().at_speed(20), model)
            outcomes["ordinary one way"] = not incidents_in(recording.scene().one_way(), model)
        for name, outcome in outcomes.items():
            right[name] += outcome
            wrong += [] if outcome else [f"{recording.name} ({name})"]
    print(f"Each origin left out: {dict(right)} right; wrong: {wrong}")
    together = merged(listed("ordinary"))
    print("Merged, at 1 and 20 times:", [len(incidents_in(together.at_speed(speed))) for speed in (1, 20)])


def busiest_second(recording: Recording) -> int:
    packets: Counter[tuple[int, int, int]] = Counter()
    for batch in read_captures([recording.path], InputSummary()):
        columns = batch.rows["time"] // SECOND, batch.rows["destination_high"], batch.rows["destination_low"]
        packets.update(zip(*(column.tolist() for column in columns), strict=True))
    return max(packets.values())


def best_rate_threshold() -> None:
    """Chosen with all the answers in view, so it flatters the threshold."""
    attacks = np.array([busiest_second(each) for each in listed("attacks") if each.is_required])
    ordinary = np.array([busiest_second(each) for each in listed("ordinary")])
    for threshold in sorted(attacks):
        found, false_alarms = (attacks >= threshold).sum(), (ordinary >= threshold).sum()
        print(f"  {threshold} pps: {found} found, {false_alarms} false alarms")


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
        by_scenario[family_of(recipe.scenario)].append(result)
    for scenario, results in by_scenario.items():
        outcomes, seconds = zip(*results, strict=True)
        delay = f"median {np.nanmedian(seconds):.1f} s" if scenario in ATTACKS else ""
        print(f"  {scenario}: {dict(Counter(outcomes))} {delay}")


if __name__ == "__main__":
    parts = (
        origins_left_out,
        best_rate_threshold,
        overlays,
        simulated,
        sampled,
        vectors_left_out,
        novelty_false_alarms,
    )
    for part in (each for each in parts if each.__name__ in sys.argv or not sys.argv[1:]):
        print(f"== {part.__name__.replace('_', ' ')}", flush=True)
        part()
