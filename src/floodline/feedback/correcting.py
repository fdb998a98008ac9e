"""Fitting a site's correction of a judge, with any method.

The site's model learns from the marks, the site's ordinary windows and rehearsed scenarios. It has a say
only near marked windows, so everywhere else the judge keeps what it knows. A false alarm is excused only
on its own target, and not far above its own rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from floodline.learn.data.examples import ATTACK, BENIGN, WINDOWS, Examples, Layout, spread_over
from floodline.learn.evaluation.fitting import Task, fit
from floodline.learn.methods.estimator import Method
from floodline.model.correction import Corrected, all_distances, distances
from floodline.model.file import Model, save_model
from floodline.model.manifest import MAX_CENTRES, Correction, Scope
from floodline.model.predictor import Predictor
from floodline.model.preparation import Step, Values, prepare

CORRECTED_BY = "corrected_by"  # the setting that names the method

# In standard deviations, over all features together. A false alarm must be quiet from its first ticks,
# which vary much. An attack can wait until it has settled.
_FALSE_ALARM_RADIUS, _MISSED_RADIUS = 4.0, 2.0
_BETWEEN_CENTRES = 1.0
_CERTAINTY = 0.9
_SMALLEST_SPREAD, _KIND_SPREAD, _UNKNOWN = 0.2, 0.05, -3.0
# They tell how long the sensor has run.
_NO_MATTER = ("observed_seconds", "rise", "least_rise", "others_rise")
_RATES = (
    "packets",
    "pps",
    "slow_packets",
    "rise",
    "fruitless_packets",
    "bits_a_second",
    "packets_per_flow",
    "packets_per_source",
    "least_pps",
    "least_rise",
    "samples",
    "evidence_samples",
)
_RATE_SPREAD = 1.5  # traffic that comes back is up to so many times faster or slower
_HEADROOM = 2  # times a false alarm's peak, above which the judge decides alone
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
    target: IPv4Network | IPv6Network
    columns: tuple[str, ...]  # the first ones, that were measured. An earlier version measured fewer

    @property
    def is_migrated(self) -> bool:
        return bool(len(self.columns) < self.whole.shape[1])


def space_of(values: Values, columns: Sequence[str], measured: Sequence[str] = ()) -> tuple[Step, ...]:
    """Steps after which the distance between two windows says how unlike their measured columns are."""
    telling = set(measured or columns) - set(_NO_MATTER)
    kept = tuple(place for place, name in enumerate(columns) if name in telling)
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


class Likeness:
    """Compares windows by the first so many of their columns."""

    def __init__(self, rehearsed: Values, is_attack: NDArray[np.bool_], columns: Sequence[str]) -> None:
        self._space, self._rehearsed, self._is_attack = space_of(rehearsed, columns), rehearsed, is_attack

    def to_attacks(self, values: Values) -> float:
        """What share of the rehearsed windows that are most like these are attacks."""
        gaps = all_distances(self._points(values), prepare(self._space, self._rehearsed))
        return float(self._is_attack[gaps.argsort(axis=1)[:, :_NEIGHBOURS]].mean())

    def share_near(self, values: Values, others: Values) -> float:
        return float((distances(self._points(values), prepare(self._space, others)) <= _MISSED_RADIUS).mean())

    def _points(self, values: Values) -> Values:
        return prepare(self._space, values[spread_over(np.arange(len(values)), 100)])


def save_corrected(
    path: Path,
    judge: Model,
    title: str,
    method: Method,
    *,
    names: Sequence[str],
    measured: Sequence[str],
    lessons: Sequence[Lesson],
    ordinary: Values,
    rehearsed: Values,
    is_attack: NDArray[np.bool_],
) -> None:
    """One model file that holds the judge and its correction. The windows have the columns `names`.

    The correction reads only those that were `measured` in all of them. Else it would know a migrated window
    by what it lacks, and never meet its like.
    """
    columns, rng = judge.manifest.columns, np.random.default_rng(0)
    places = [names.index(column) for column in columns]
    lessons = [lesson for lesson in lessons if len(lesson.taught)]
    count = min(_ROWS_OF_A_MARK, _MOST_MARKED_ROWS // len(lessons))
    marked = [_varied(lesson, count, names, rng) for lesson in lessons]
    values = np.concatenate([rehearsed, ordinary, *marked]).take(places, axis=1)
    labels = np.r_[
        is_attack, np.zeros(len(ordinary)), np.repeat([lesson.is_attack for lesson in lessons], count)
    ]
    rows, read = np.arange(len(values)), tuple(column for column in columns if column in measured)
    selection = Step("select", tuple(map(columns.index, read)))
    examples = Examples(
        layout=Layout(table=WINDOWS, family=judge.manifest.family, columns=read),
        values=prepare([selection], values),
        labels=labels.astype(np.intp),
        label_names=(BENIGN, ATTACK),
        groups=rows,
    )
    fitted = fit(method, Task(examples=examples), rows, validates=False, threads=1).method.export()
    site = Predictor((selection, *fitted.preparation), fitted.graph)

    space = space_of(values[: len(rehearsed)], columns, measured)
    centres: dict[bool, list[list[float]]] = {False: [], True: []}
    scopes = []
    for lesson in lessons:
        taught = lesson.taught.take(places, axis=1)
        if lesson.is_attack and not lesson.is_migrated:  # of a migrated one, the verdict is only a guess
            taught = taught[judge.predict(taught) < 0.99]
        found = centres_of(prepare(space, taught), _BETWEEN_CENTRES, min(32, MAX_CENTRES // len(lessons)))
        centres[lesson.is_attack] += found.astype(float).round(3).tolist()
        if not lesson.is_attack:
            peak = float(lesson.whole[:, names.index("packets")].max())
            scopes.append(Scope(str(lesson.target), _HEADROOM * peak, len(found)))
    correction = Correction(
        preparation=site.preparation,
        space=space,
        false_alarms=tuple(map(tuple, centres[False])),
        missed=tuple(map(tuple, centres[True])),
        false_alarm_radius=_FALSE_ALARM_RADIUS,
        missed_radius=_MISSED_RADIUS,
        certainty=_CERTAINTY,
        scopes=tuple(scopes),
    )
    manifest = replace(
        judge.manifest,
        correction=correction,
        settings=judge.manifest.settings | {CORRECTED_BY: title, "marks": str(len(lessons))},
        scores=None,
    )
    checked, graph = values[spread_over(rows, 2000)], judge.predictor.graph
    expected = Corrected(manifest, graph, site)(checked)
    save_model(path, manifest, graph, rows=checked, expected=expected, site_graph=site.graph)


def _varied(lesson: Lesson, count: int, columns: Sequence[str], rng: np.random.Generator) -> Values:
    """So many rows, since not every method takes weights."""
    values = lesson.taught
    onset = len(values) if lesson.is_attack else min(len(values), _ONSET_WINDOWS)
    ends = np.where(np.arange(count) % 2, len(values), onset)
    rows = values[rng.integers(ends)]
    rows[:, [columns.index(name) for name in _RATES]] *= _RATE_SPREAD ** rng.uniform(-1, 1, (count, 1))
    return rows
