"""Fitting a site's correction of a judge, with any method.

The site's model learns from the marks, the site's ordinary windows and the replay set of simulated
scenarios. It is consulted only near marked windows, so everywhere else the judge decides as before. A false
alarm is suppressed only on its own target, and not far above its own rate.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from floodline.feedback.examples import LabelledExample, SceneWindows
from floodline.learn.data.examples import ATTACK, BENIGN, WINDOWS, Examples, Layout, spread_over
from floodline.learn.evaluation.fitting import Task, fit
from floodline.learn.methods.estimator import Method
from floodline.measure.schema import FEATURE_NAMES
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
_MIN_CONFIDENCE = 0.9
_SMALLEST_SPREAD, _KIND_SPREAD, _UNKNOWN = 0.2, 0.05, -3.0
# These depend on how long the sensor has run, so distances leave them out.
_IGNORED = ("observed_seconds", "rise", "least_rise", "others_rise")
_RATES = ("packets", "pps", "slow_packets", "rise", "fruitless_packets", "bits_a_second", "packets_per_flow")
_BOUNDS_AND_COUNTS = ("packets_per_source", "least_pps", "least_rise", "samples", "evidence_samples")
_RATE_COLUMNS = [FEATURE_NAMES.index(name) for name in _RATES + _BOUNDS_AND_COUNTS]
_RATE_SPREAD = 1.5  # traffic that comes back is up to this many times faster or slower
_HEADROOM = 2  # times a false alarm's peak, above which the judge decides alone
_ROWS_OF_A_MARK, _MOST_MARKED_ROWS = 600, 30_000
_ONSET_WINDOWS = 12  # they are enough for a false alarm, so they get half of its rows
_NEIGHBOURS = 15


def space_of(values: Values, columns: Sequence[str], measured: Sequence[str] = ()) -> tuple[Step, ...]:
    """Steps after which the distance between two windows says how unlike their measured columns are."""
    informative = set(measured or columns) - set(_IGNORED)
    kept = tuple(place for place, name in enumerate(columns) if name in informative)
    every = tuple(range(len(kept)))
    steps = Step("select", kept), Step("log", every, ((),) * len(kept))
    logs = np.ma.masked_invalid(prepare(steps, values))
    spreads = np.maximum(logs.std(axis=0).filled(1), _SMALLEST_SPREAD)
    spreads[[columns[place].startswith("is_") for place in kept]] = _KIND_SPREAD
    scales = tuple(zip(logs.mean(axis=0).filled(0).tolist(), spreads.tolist(), strict=True))
    return (*steps, Step("scale", every, scales), Step("fill", every, ((_UNKNOWN,),) * len(kept)))


def centres_of(points: Values, reach: float, most: int) -> Values:
    """Farthest-point sampling, until every point lies within `reach` of a chosen one."""
    chosen: list[int] = []
    gaps = np.full(len(points), np.inf)
    while len(points) and len(chosen) < most and gaps.max() > reach:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, np.linalg.norm(points - points[chosen[-1]], axis=1))
    return points[chosen]


class Similarity:
    """Compares windows by `columns`, which are the leading ones of each."""

    def __init__(self, replay_set: SceneWindows, columns: Sequence[str]) -> None:
        self._space, self._replay_set = space_of(replay_set.values, columns), replay_set

    def to_attacks(self, values: Values) -> float:
        """What share of the replayed windows that are most like these are attacks."""
        gaps = all_distances(self._points(values), prepare(self._space, self._replay_set.values))
        return float(self._replay_set.is_attack[gaps.argsort(axis=1)[:, :_NEIGHBOURS]].mean())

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
    measured: Sequence[str],
    examples: Sequence[LabelledExample],
    ordinary: Values,
    replay_set: SceneWindows,
) -> None:
    """One model file that holds the judge and its correction.

    The correction reads only the columns that were `measured` in all windows. Otherwise it would
    recognise a migrated window by its missing columns, which no live window has.
    """
    columns, rng = judge.manifest.columns, np.random.default_rng(0)
    places = [FEATURE_NAMES.index(column) for column in columns]
    examples = [example for example in examples if len(example.training)]
    count = min(_ROWS_OF_A_MARK, _MOST_MARKED_ROWS // len(examples))
    marked = [_varied(example, count, rng) for example in examples]
    values = np.concatenate([replay_set.values, ordinary, *marked]).take(places, axis=1)
    verdicts = np.repeat([example.is_attack for example in examples], count)
    labels = np.r_[replay_set.is_attack, np.zeros(len(ordinary)), verdicts]
    rows, read = np.arange(len(values)), tuple(column for column in columns if column in measured)
    selection = Step("select", tuple(map(columns.index, read)))
    table = Examples(
        layout=Layout(table=WINDOWS, family=judge.manifest.family, columns=read),
        values=prepare([selection], values),
        labels=labels.astype(np.intp),
        label_names=(BENIGN, ATTACK),
        groups=rows,
    )
    fitted = fit(method, Task(examples=table), rows, validates=False, threads=1).method.export()
    site = Predictor((selection, *fitted.preparation), fitted.graph)

    space = space_of(values[: len(replay_set.values)], columns, measured)
    centres: dict[bool, list[list[float]]] = {False: [], True: []}
    scopes = []
    for example in examples:
        training = example.training.take(places, axis=1)
        if example.is_attack and not example.is_migrated:  # of a migrated one, the verdict is only a guess
            training = training[judge.predict(training) < 0.99]
        found = centres_of(prepare(space, training), _BETWEEN_CENTRES, min(32, MAX_CENTRES // len(examples)))
        centres[example.is_attack] += found.astype(float).round(3).tolist()
        if not example.is_attack:
            peak = float(example.windows[:, FEATURE_NAMES.index("packets")].max())
            scopes.append(Scope(str(example.target), _HEADROOM * peak, len(found)))
    correction = Correction(
        preparation=site.preparation,
        space=space,
        false_alarms=tuple(map(tuple, centres[False])),
        missed=tuple(map(tuple, centres[True])),
        false_alarm_radius=_FALSE_ALARM_RADIUS,
        missed_radius=_MISSED_RADIUS,
        certainty=_MIN_CONFIDENCE,
        scopes=tuple(scopes),
    )
    manifest = replace(
        judge.manifest,
        correction=correction,
        settings=judge.manifest.settings | {CORRECTED_BY: title, "marks": str(len(examples))},
        scores=None,
    )
    checked, graph = values[spread_over(rows, 2000)], judge.predictor.graph
    expected = Corrected(manifest, graph, site)(checked)
    save_model(path, manifest, graph, rows=checked, expected=expected, site_graph=site.graph)


def _varied(example: LabelledExample, count: int, rng: np.random.Generator) -> Values:
    """Resampled to `count` rows at varied rates, since not every method takes weights."""
    values = example.training
    onset = len(values) if example.is_attack else min(len(values), _ONSET_WINDOWS)
    ends = np.where(np.arange(count) % 2, len(values), onset)
    rows = values[rng.integers(ends)]
    rows[:, _RATE_COLUMNS] *= _RATE_SPREAD ** rng.uniform(-1, 1, (count, 1))
    return rows
