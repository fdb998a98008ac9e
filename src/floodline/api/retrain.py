"""`floodline.retrain`: a candidate from a site's marks, and its promotion if it has earned that."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from floodline.api.arguments import AnyPath
from floodline.api.incidents import state_folder
from floodline.detection.certainty import GOING_ON
from floodline.detection.scoring.judge import ModelJudge
from floodline.errors import InputError
from floodline.learn.methods import DEFAULT, METHODS, needing_extras
from floodline.learn.promotion import Errors, Retraining, objections_to
from floodline.measure.kinds import JUDGED_KINDS
from floodline.model.file import Model
from floodline.model.preparation import Values
from floodline.store import models
from floodline.store.database import sole_use
from floodline.store.marks import Marks
from floodline.store.windows import MOST_MARKS, Windows

with needing_extras():
    from floodline.api.entrants import entrants
    from floodline.api.site_windows import lessons_of, ordinary_of
    from floodline.api.standard_scenes import Scenes, standard_scenes
    from floodline.api.study import Options
    from floodline.learn.correcting import Lesson, attack_likeness, save_corrected

_FEWEST_ORDINARY = 20  # held-out windows, to tell whether more attacks are found at their cost
_CERTAIN, _LIKELY = 0.998, 0.9  # the median probability that the shipped judge gives the windows of a mark
_SHORTEST_RUN = 2  # windows


def retrain(
    *,
    method: str = DEFAULT,
    promote: bool = False,
    state: AnyPath | None = None,
    config: AnyPath | None = None,
    tell: Callable[[str], None] = lambda progress: None,
) -> Retraining:
    """Fit a correction of the shipped judge to the marks, and compare it with the model in force.

    With `promote`, a candidate against which there are no `objections` is installed, and a running sensor
    takes it up. Raises `InputError` if there is nothing to learn from.
    """
    folder, shipped = state_folder(state, config), ModelJudge().model
    threshold = shipped.manifest.threshold
    (entrant,) = entrants([method], Options())
    if isinstance(entrant.method, InputError):
        raise entrant.method
    if not METHODS[entrant.name].suits_windows:
        raise InputError(f"{entrant.name} is too slow to judge windows; choose another method")
    with closing(Marks(folder, writing=False)) as book, closing(Windows(folder, writing=False)) as windows:
        marks = book.all(MOST_MARKS)
        lessons = list(lessons_of(marks, windows, threshold))
        ordinary, later_ordinary = ordinary_of(marks, windows)
    if not lessons:
        cause = "no mark has windows to learn from" if marks else "nothing is marked"
        raise InputError(f"{folder}: {cause}; see 'floodline mark --help'")
    with sole_use(folder, "retraining"):
        try:
            in_force, notes = ModelJudge(models.model_in_force(folder)).model, []
        except InputError as error:  # damaged, or of an earlier version. A sensor starts without it too
            in_force, notes = shipped, [f"{error}. The candidate is compared with the shipped judge."]
        if models.has_earlier_judge(in_force, shipped):  # else the same marks could never replace it
            notes.append(
                f"{in_force.path.name} holds another judge. The candidate is compared with the shipped one."
            )
            in_force = shipped
        rehearsal, test = standard_scenes(folder, tell)
        tell(f"fitting {entrant.name}")
        with needing_extras():
            save_corrected(
                folder / models.CANDIDATE,
                shipped,
                entrant.title,
                entrant.method,
                lessons=lessons,
                ordinary=ordinary,
                rehearsed=rehearsal.values,
                is_attack=rehearsal.is_attack,
            )
        pair = in_force, ModelJudge(folder / models.CANDIDATE).model
        bars = {True: threshold, False: GOING_ON * threshold}  # the lower one keeps a false alarm going
        on_marks = tuple(
            _errors(each.name, each.held_out, each.is_attack, pair, bars[each.is_attack]) for each in lessons
        )
        on_ordinary = _errors("the site's ordinary traffic", later_ordinary, False, pair, threshold)
        on_scenarios = tuple(test.errors(shipped, pair[1]))
        objections = (
            *_doubts(lessons, len(later_ordinary), rehearsal, shipped),
            *objections_to(on_marks, on_ordinary, on_scenarios),
        )
        unused = sorted({mark.id for mark in marks} - {each.name for each in lessons})
        notes += (f"Mark {each} has no window that the judge could learn from." for each in unused)
        result = Retraining(
            pair[1].path, entrant.title, on_marks, on_ordinary, on_scenarios, objections, tuple(notes)
        )
        return _promoted(result, folder) if promote and not objections else result


def _errors(name: str, values: Values, is_attack: bool, pair: Sequence[Model], bar: float) -> Errors:
    wrong = (((model.predict(values) >= bar) != is_attack).sum() for model in pair)
    return Errors(name, len(values), *map(int, wrong))


def _doubts(lessons: Sequence[Lesson], ordinary: int, rehearsal: Scenes, shipped: Model) -> Iterator[str]:
    """What scores cannot show. A narrow exception for one real flood costs no simulated one."""
    for each in lessons:
        judged = np.median(shipped.predict(each.whole))
        if each.is_attack and judged < shipped.manifest.threshold and ordinary < _FEWEST_ORDINARY:
            yield f"too little ordinary traffic is kept to test mark {each.name} against; let the sensor run"
        if not each.is_attack and (sign := _sign_of_a_flood(each.whole, rehearsal, shipped)):
            yield (
                f"mark {each.name} calls a plain flood false: {sign}. "
                f"Take it back with 'floodline mark {each.name} forget'"
            )


def _sign_of_a_flood(values: Values, rehearsal: Scenes, shipped: Model) -> str | None:
    """Also in a kind of traffic or a run of it, since a short flood can share a false alarm's incident."""
    kinds = values[:, :JUDGED_KINDS].argmax(axis=1)
    parts = [values[kinds == kind] for kind in np.unique(kinds)]
    wholes = [values, *(each for each in parts if len(each) < len(values))]
    runs = [run for each in parts for run in _certain_runs(each, shipped)]
    for place, part in enumerate(wholes + runs):
        if (judged := np.median(shipped.predict(part))) < _LIKELY:
            continue
        likeness = attack_likeness(part, rehearsal.values, rehearsal.is_attack, shipped)
        # The judge can be certain of a false alarm for a moment, so that alone does not condemn a run.
        if (judged >= _CERTAIN or likeness > 1 / 2) if place < len(wholes) else likeness > 1 / 4:
            return (
                f"the shipped judge gives {len(part):,} of its windows {judged:.2%}, and "
                f"{likeness:.0%} of the standard windows most like them are attacks"
            )
    return None


def _certain_runs(values: Values, shipped: Model) -> list[Values]:
    is_certain = np.r_[False, shipped.predict(values) >= _CERTAIN, False]
    edges = np.flatnonzero(np.diff(is_certain)).reshape(-1, 2)
    return [values[first:end] for first, end in edges if end - first >= _SHORTEST_RUN]


def _promoted(result: Retraining, folder: Path) -> Retraining:
    path = models.promote(folder)
    return replace(result, candidate=path, promoted=path)
