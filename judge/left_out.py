"""What the novelty score adds to judges that never saw a vector, and what it costs in false alarms."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import floodline
from floodline import Incident
from floodline.detection.anomaly.novelty import Novelty
from floodline.detection.detector import Detector
from floodline.detection.scoring.judge import ModelJudge
from floodline.detection.vectors import VECTORS
from floodline.scenarios import ORDINARY, Scene, write
from floodline.traffic.addresses import contains
from floodline.traffic.captures import read_captures
from floodline.traffic.record import InputSummary
from judge import corpus
from judge.build import TABLE, WORK
from judge.corpus import TEST_SEED, Recipe
from judge.recordings import listed

_SEED = 2028  # no judge trains on its scenes
_SCENES = 30  # for each vector
_SCENARIOS = {"unknown": ("gre-flood", "protocol-flood")}  # the other vectors have one of their own name

_judge = cache(ModelJudge)


def judge_without(vector: str) -> Path:
    """One fit on 64% of the other scenes, where the shipped judge's recipe takes six. Kept for next time."""
    model = WORK / f"one-fit-without-{vector}.floodline"
    if not model.exists() or model.stat().st_mtime < TABLE.stat().st_mtime:
        has_it = pl.col("label").str.ends_with(vector).any().over("scene")
        has_it |= pl.col("scene").str.starts_with(f"{vector}.")  # UDP to port 53 is labelled as queries
        with TemporaryDirectory() as folder:
            pl.read_parquet(TABLE).filter(~has_it).write_parquet(table := Path(folder, "fold.parquet"))
            floodline.train(table, model, split="stratified")
    return model


def incidents_without_and_with(source: Scene | Path, model: Path | None = None) -> list[list[Incident]]:
    """The incidents of the judge alone, and those with the novelty score beside it."""
    if isinstance(source, Scene):
        with TemporaryDirectory() as folder:
            write(source, capture := Path(folder, "scene.pcap"))
            return incidents_without_and_with(capture, model)
    detectors = Detector(_judge(model)), Detector(_judge(model), novelty=Novelty())
    found: list[list[Incident]] = [[], []]
    for batch in read_captures([source], InputSummary()):
        for incidents, detector in zip(found, detectors, strict=True):
            incidents += detector.feed(batch)
    return [incidents + detector.finish() for incidents, detector in zip(found, detectors, strict=True)]


def vectors_left_out() -> None:
    """Scenes whose target an incident covers: by the judge alone, and with novelty."""
    drawn = {each.name: each for each in corpus.simulated()}
    for vector in VECTORS:
        names = _SCENARIOS.get(vector, (vector,))
        cases = [(names[number % len(names)], number) for number in range(_SCENES)]
        model = judge_without(vector)
        late = _count_covered([corpus.after_history(*case) for case in cases], model)
        short = _count_covered([drawn[f"{name}.{number}"] for name, number in cases], model)
        real = [incidents_without_and_with(each.path, model) for each in listed("ordinary")]
        alarms = [sum(map(bool, column)) for column in zip(*real, strict=True)]
        print(f"  without {vector}: after 30 s {late}; as in training {short}; real alarms {alarms}")


def _count_covered(recipes: list[Recipe], model: Path) -> str:
    alone = beside = count = 0
    for scene in (each.fresh(_SEED) for each in recipes):
        if scene.labels:  # cropping may have left no attack
            without, with_novelty = (
                any(contains(each.target, scene.labels[0].target) for each in incidents)
                for incidents in incidents_without_and_with(scene, model)
            )
            alone, beside, count = alone + without, beside + with_novelty, count + 1
    return f"{alone}, {beside} of {count}"


def novelty_false_alarms() -> None:
    drawn = [each for each in corpus.simulated(0.3) if each.scenario in ORDINARY]
    names = sorted({each.scenario for each in drawn})
    late = [corpus.after_history(name, number) for name in names for number in range(20)]
    for title, recipes, seed in ("after 30 s", late, _SEED), ("as in training", drawn, TEST_SEED):
        alone, added = 0, []
        for recipe in recipes:
            without, with_novelty = incidents_without_and_with(recipe.fresh(seed))
            alone += bool(without)
            if with_novelty and not without:
                added.append(recipe.name)
        print(f"  {title}: {alone} of {len(recipes)} by the judge; novelty adds {added}", flush=True)
