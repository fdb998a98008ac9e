"""The promotion checks: whether a candidate may take the place of the model in force."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from floodline.detection.tracking.states import GOING_ON
from floodline.feedback.correcting import Similarity
from floodline.feedback.examples import LabelledExample, SceneWindows
from floodline.measure.classes import JUDGED_CLASSES
from floodline.measure.schema import FEATURE_NAMES
from floodline.model.correction import TargetOf
from floodline.model.file import Model
from floodline.model.preparation import Values
from floodline.traffic.addresses import overlaps

_CLEAR_GAIN, _CLEAR_LOSS = 0.25, 0.1  # as shares of a mark's held-out windows
_MORE_FLAGGED = 0.001  # of the held-out ordinary windows
_MOST_SUPPRESSED = 0.2  # of a scenario's scenes, on the targets of false marks
_FEWEST_ORDINARY = 20  # held-out windows, to tell whether more attacks are found at their cost
_UNMARKED_TARGET = ip_network("100::/128")  # set aside for discarded traffic
_WINDOWS_OF_AN_ALARM = 2  # the fewest that the detector takes

# What makes a plain flood, one that anyone can send:
_CONFIDENT = 0.9  # the judge's median probability
_HARMFUL_PPS = 1000
_MOST_RETRIES = 12  # times the usual rate, when clients repeat their SYNs
_FEW_SOURCES = 1 / 20  # as the chance that two packets have the same
_SHORTEST_RUN = 2  # windows
_SEEN_BEFORE = 3 / 4  # of a flood's windows, in another mark


class ErrorCounts(NamedTuple):
    """How many of some cases a model gets wrong, before and with the candidate."""

    name: str
    cases: int
    before: int
    after: int

    @property
    def gain(self) -> float:
        return (self.before - self.after) / max(self.cases, 1)


@dataclass(frozen=True, slots=True)
class Retraining:
    candidate: Path
    method: str
    marks: tuple[ErrorCounts, ...]  # held-out windows of each mark, against the model in force
    ordinary: ErrorCounts  # the site's held-out ordinary windows, likewise
    scenarios: tuple[ErrorCounts, ...]  # scenes of each standard scenario, against the shipped judge
    objections: tuple[str, ...]  # why it cannot be promoted
    notes: tuple[str, ...]
    promoted: Path | None = None


def check_candidate(
    candidate: Model,
    method: str,
    in_force: Model,
    shipped: Model,
    *,
    examples: Sequence[LabelledExample],
    ordinary: Values,
    replay_set: SceneWindows,
    test_scenes: SceneWindows,
    is_refit: bool,
) -> Retraining:
    """`ordinary` holds the held-out windows. A refit was promoted before, so it only has to do no harm."""
    pair, threshold = (in_force, candidate), shipped.manifest.threshold
    on_marks = tuple(_errors_on(example, pair) for example in examples)
    on_ordinary = _errors("the site's ordinary traffic", ordinary, False, pair, threshold)
    on_scenarios = tuple(_scene_errors(test_scenes, shipped, candidate, on_marked_targets=False))
    on_marked_targets = tuple(_scene_errors(test_scenes, shipped, candidate, on_marked_targets=True))
    too_open, notes = _blind_spots(on_marked_targets, on_scenarios)
    objections = (
        *_untestable(examples, len(ordinary), shipped),
        *_plain_floods(examples, replay_set, shipped),
        *(() if is_refit else _lack_of_gain(on_marks)),
        *_regressions(on_marks, on_ordinary, on_scenarios),
        *too_open,
    )
    return Retraining(candidate.path, method, on_marks, on_ordinary, on_scenarios, objections, tuple(notes))


def _scene_errors(
    simulated: SceneWindows, before: Model, after: Model, *, on_marked_targets: bool
) -> Iterator[ErrorCounts]:
    """For each scenario, the scenes with an attack that is missed or ordinary traffic that alarms."""
    target_of = None if on_marked_targets else lambda row: _UNMARKED_TARGET
    flags = {
        name: model.predict_named(simulated.values, FEATURE_NAMES, target_of) >= model.manifest.threshold
        for name, model in (("before", before), ("after", after))
    }
    windows = pl.DataFrame({"scene": simulated.names, "is_attack": simulated.is_attack, **flags})
    alarms = pl.col("before", "after").sum() >= _WINDOWS_OF_AN_ALARM
    sides = windows.group_by("scene", "is_attack").agg(alarms)
    scenes = sides.group_by("scene").agg((pl.col("before", "after") != pl.col("is_attack")).any())
    scenarios = scenes.group_by(pl.col("scene").str.split(".").list.first())
    totals = scenarios.agg(pl.len(), pl.sum("before", "after")).sort("scene")
    return map(ErrorCounts._make, totals.iter_rows())


def _errors_on(example: LabelledExample, pair: Sequence[Model]) -> ErrorCounts:
    bar = pair[1].manifest.threshold * (1 if example.is_attack else GOING_ON)  # which keeps an alarm going
    errors = _errors(example.name, example.held_out, example.is_attack, pair, bar, lambda row: example.target)
    # What the shipped judge makes of columns that were never measured is a guess. The alarm is a fact.
    is_unproven = example.is_migrated and not example.is_attack and not pair[0].manifest.correction
    return errors._replace(before=errors.cases) if is_unproven else errors


def _errors(
    name: str, values: Values, is_attack: bool, pair: Sequence[Model], bar: float, on: TargetOf | None = None
) -> ErrorCounts:
    wrong = (((model.predict_named(values, FEATURE_NAMES, on) >= bar) != is_attack).sum() for model in pair)
    return ErrorCounts(name, len(values), *map(int, wrong))


def _untestable(examples: Sequence[LabelledExample], ordinary: int, shipped: Model) -> Iterator[str]:
    for example in examples:
        judged = np.median(shipped.predict_named(example.windows, FEATURE_NAMES))
        if example.is_attack and judged < shipped.manifest.threshold and ordinary < _FEWEST_ORDINARY:
            yield (
                f"too little ordinary traffic is kept to test mark {example.name} against; let the sensor run"
            )


def _regressions(
    marks: Sequence[ErrorCounts], ordinary: ErrorCounts, scenarios: Sequence[ErrorCounts]
) -> Iterator[str]:
    for mark in marks:
        if mark.gain < -_CLEAR_LOSS:
            yield f"it is worse on mark {_counts(mark, 'held-out windows')}"
    if ordinary.gain < -_MORE_FLAGGED:
        yield f"it is worse on {_counts(ordinary, 'held-out windows')}"
    for scenario in scenarios:
        if scenario.gain < 0:
            yield f"it is worse on the standard scenario {_counts(scenario, 'scenes')}"


def _blind_spots(
    on_marked_targets: Sequence[ErrorCounts], elsewhere: Sequence[ErrorCounts]
) -> tuple[list[str], list[str]]:
    """Objections and notes. Suppressing a false alarm may cost only the few floods that are just like it."""
    objections, notes = list[str](), list[str]()
    for there, other in zip(on_marked_targets, elsewhere, strict=True):
        if (lost := there.after - other.after) > 0:
            cost = f"{lost} of {there.cases} simulated {there.name} attacks look like a marked false alarm"
            if lost > _MOST_SUPPRESSED * there.cases:
                objections.append(f"{cost}, which would leave its target too open")
            else:
                notes.append(f"{cost}, and would be missed on its target.")
    return objections, notes


def _lack_of_gain(marks: Sequence[ErrorCounts]) -> Iterator[str]:
    if not any(mark.cases for mark in marks):
        yield "no marked window could be held out: mark one that lasted 3 s or more, or a second like it"
    elif max(mark.gain for mark in marks) < _CLEAR_GAIN or sum(mark.gain for mark in marks) <= 0:
        yield "it is not clearly better than the model in force on the held-out windows of any mark"


def _counts(errors: ErrorCounts, unit: str) -> str:
    return f"{errors.name}: wrong on {errors.after:,} of {errors.cases:,} {unit}, up from {errors.before:,}"


def _plain_floods(
    examples: Sequence[LabelledExample], replay_set: SceneWindows, judge: Model
) -> Iterator[str]:
    """An objection to each false mark on a plain flood, unless a second mark on its target says the same.

    Scores cannot show these: an exception for one real flood can be narrow enough to cost no simulated one.
    """
    false_alarms = [example for example in examples if not example.is_attack]
    for example in false_alarms:
        similarity = Similarity(replay_set, example.columns)
        others = [
            alarm for alarm in false_alarms if alarm is not example and overlaps(alarm.target, example.target)
        ]
        for whole in _parts(example.windows):
            part = whole[_column(whole, "pps") >= _HARMFUL_PPS]
            is_side_traffic = len(whole) < len(example.windows) / 2  # the mark is mostly about other traffic
            if len(part) < _SHORTEST_RUN or (_is_from_known_senders(part) and not is_side_traffic):
                continue
            judged = np.median(judge.predict_named(part, FEATURE_NAMES))
            is_confirmed = any(similarity.share_near(part, other.windows) >= _SEEN_BEFORE for other in others)
            if judged >= _CONFIDENT and similarity.to_attacks(part) > 1 / 2 and not is_confirmed:
                yield (
                    f"mark {example.name} calls a plain flood false: {len(part):,} of its windows have "
                    f"{_typical(part, 'packets'):,.0f} packets a second, and the shipped judge gives them "
                    f"{judged:.2%}. Take it back with 'floodline mark {example.name} forget'. If it was "
                    "harmless, mark it again when it returns: two such marks on one target are learned"
                )
                break


def _parts(values: Values) -> Iterator[Values]:
    """Each kind of traffic, and its runs of other sizes or sources: a flood can join a false alarm."""
    kinds = values[:, :JUDGED_CLASSES].argmax(axis=1)
    for kind in np.unique(kinds):
        yield (own := values[kinds == kind])
        sizes = np.log2(np.fmax(_column(own, "mean_length"), _column(own, "answer_length")))
        is_odd = np.abs(sizes - np.median(sizes)) > 1
        has_few_sources = _column(own, "same_source") > _FEW_SOURCES
        is_odd |= has_few_sources != (_typical(own, "same_source") > _FEW_SOURCES)
        edges = np.flatnonzero(np.diff(np.r_[False, is_odd, False])).reshape(-1, 2)
        yield from (own[first:end] for first, end in edges if end - first >= _SHORTEST_RUN)


def _is_from_known_senders(values: Values) -> bool:
    """Clients that try again, or a few machines, which the operator can recognise as the site's own."""
    are_clients = _typical(values, "rise") <= _MOST_RETRIES or _typical(values, "from_clients") > 1 / 2
    return are_clients or _typical(values, "same_source") > _FEW_SOURCES


def _typical(values: Values, name: str) -> float:
    known = (column := _column(values, name))[~np.isnan(column)]
    return float(np.median(known)) if len(known) else np.nan


def _column(values: Values, name: str) -> Values:
    return values[:, FEATURE_NAMES.index(name)]
