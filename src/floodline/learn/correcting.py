"""Fitting a site's correction of a judge, with any method.

The site's model learns from the marks, the site's ordinary windows and rehearsed scenarios. It has a say
only near marked windows that the judge got wrong, so everywhere else the judge keeps what it knows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from floodline.learn.estimator import Method
from floodline.learn.examples import ATTACK, BENIGN, WINDOWS, Examples, Layout, spread_over
from floodline.learn.fitting import Task, fit
from floodline.model.correction import Corrected, all_distances
from floodline.model.file import Model, save_model
from floodline.model.manifest import MAX_CENTRES, Correction
from floodline.model.preparation import Step, Values, prepare

# In standard deviations, over all features together. A false alarm must be quiet from its first ticks,
# which vary much. An attack can wait until it has settled.
_FALSE_ALARM_RADIUS, _MISSED_RADIUS = 4.0, 2.0
_BETWEEN_CENTRES = 1.0
_CERTAINTY = 0.9
_SMALLEST_SPREAD, _KIND_SPREAD, _UNKNOWN = 0.2, 0.05, -3.0
_NO_MATTER = ("observed_seconds", "rise")  # they tell how long the sensor has run
_RATES = (
    "packets",
    "pps",
    "slow_packets",
    "rise",
    "fruitless_packets",
    "bits_a_second",
    "packets_per_flow",
    "packets_per_source",
)
_RATE_SPREAD = 1.5  # traffic that comes back is up to so many times faster or slower
_ROWS_OF_A_MARK, _MOST_MARKED_ROWS = 600, 30_000
_ONSET_WINDOWS = 12  # they are enough for a false alarm, so they get half of its rows
_NEIGHBOURS = 15


@dataclass(frozen=True, slots=True)
class Lesson:
    """The windows of one mark, in the order of time."""

    name: str
    is_attack: bool
    taught: Values
    held_out: Values
    whole: Values  # with those between the two


def space_of(values: Values, columns: Sequence[str]) -> tuple[Step, ...]:
    """Steps after which the distance between two windows says how unlike they are."""
    kept = tuple(place for place, name in enumerate(columns) if name not in _NO_MATTER)
    every = tuple(range(len(kept)))
    steps = Step("select", kept), Step("log", every, ((),) * len(kept))
    logs = np.ma.masked_invalid(prepare(steps, values))
    spreads = np.maximum(logs.std(axis=0).filled(1), _SMALLEST_SPREAD)
    spreads[[columns[place].startswith("is_") for place in kept]] = _KIND_SPREAD
    scales = tuple(zip(logs.mean(axis=0).filled(0).tolist(), spreads.tolist(), strict=True))
    return (*steps, Step("scale", every, scales), Step("fill", every, ((_UNKNOWN,),) * len(kept)))


def centres_of(points: Values, reach: float, most: int) -> Values:
    """Few of the points, so that the others lie within reach of one: each is the farthest so far."""
    chosen: list[int] = []
    gaps = np.full(len(points), np.inf)
    while len(points) and len(chosen) < most and gaps.max() > reach:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, np.linalg.norm(points - points[chosen[-1]], axis=1))
    return points[chosen]


def attack_likeness(values: Values, rehearsed: Values, is_attack: NDArray[np.bool_], judge: Model) -> float:
    """What share of the rehearsed windows that are most like these are attacks."""
    space = space_of(rehearsed, judge.manifest.columns)
    points = prepare(space, values[spread_over(np.arange(len(values)), 100)])
    nearest = all_distances(points, prepare(space, rehearsed)).argsort(axis=1)[:, :_NEIGHBOURS]
    return float(is_attack[nearest].mean())


def save_corrected(
    path: Path,
    judge: Model,
    title: str,
    method: Method,
    *,
    lessons: Sequence[Lesson],
    ordinary: Values,
    rehearsed: Values,
    is_attack: NDArray[np.bool_],
) -> None:
    """One model file that holds the judge and its correction."""
    columns, rng = judge.manifest.columns, np.random.default_rng(0)
    lessons = [each for each in lessons if len(each.taught)]
    count = min(_ROWS_OF_A_MARK, _MOST_MARKED_ROWS // len(lessons))
    marked = [_varied(each, count, columns, rng) for each in lessons]
    values = np.concatenate([rehearsed, ordinary, *marked])
    labels = np.r_[is_attack, np.zeros(len(ordinary)), np.repeat([each.is_attack for each in lessons], count)]
    rows = np.arange(len(values))
    examples = Examples(
        layout=Layout(table=WINDOWS, family=judge.manifest.family, columns=columns),
        values=values,
        labels=labels.astype(np.intp),
        label_names=(BENIGN, ATTACK),
        groups=rows,
    )
    site = fit(method, Task(examples=examples), rows, validates=False, threads=1).method.export()

    space = space_of(rehearsed, columns)
    centres: dict[bool, list[list[float]]] = {False: [], True: []}
    for lesson in lessons:
        judged = judge.predict(lesson.taught)
        is_unsure = judged < 0.99 if lesson.is_attack else judged > 1 - _CERTAINTY
        points = prepare(space, lesson.taught[is_unsure])
        found = centres_of(points, _BETWEEN_CENTRES, min(32, MAX_CENTRES // len(lessons)))
        centres[lesson.is_attack] += found.astype(float).round(3).tolist()
    correction = Correction(
        preparation=site.preparation,
        space=space,
        false_alarms=tuple(map(tuple, centres[False])),
        missed=tuple(map(tuple, centres[True])),
        false_alarm_radius=_FALSE_ALARM_RADIUS,
        missed_radius=_MISSED_RADIUS,
        certainty=_CERTAINTY,
    )
    manifest = replace(
        judge.manifest,
        correction=correction,
        settings=judge.manifest.settings | {"corrected_by": title, "marks": str(len(lessons))},
        scores=None,
    )
    checked, graph = values[spread_over(rows, 2000)], judge.predictor.graph
    expected = Corrected(manifest.preparation, graph, correction, site)(checked)
    save_model(path, manifest, graph, rows=checked, expected=expected, site_graph=site.graph)


def _varied(lesson: Lesson, count: int, columns: Sequence[str], rng: np.random.Generator) -> Values:
    """So many rows, since not every method takes weights."""
    values = lesson.taught
    onset = len(values) if lesson.is_attack else min(len(values), _ONSET_WINDOWS)
    ends = np.where(np.arange(count) % 2, len(values), onset)
    rows = values[rng.integers(ends)]
    rows[:, [columns.index(name) for name in _RATES]] *= _RATE_SPREAD ** rng.uniform(-1, 1, (count, 1))
    return rows
