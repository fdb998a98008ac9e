"""`floodline.retrain`: a candidate from a site's marks, and its promotion if it has earned that."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from floodline.arguments import AnyPath, state_folder
from floodline.detection.scoring.judge import ModelJudge
from floodline.detection.tracking.states import GOING_ON
from floodline.errors import InputError
from floodline.feedback import models
from floodline.feedback.marks import Marks
from floodline.feedback.promotion import Errors, Retraining, blind_spots, objections_to
from floodline.feedback.windows import MOST_MARKS, Windows
from floodline.learn.methods.registry import DEFAULT, METHODS, needing_extras
from floodline.measure.schema import FEATURE_NAMES
from floodline.model.correction import TargetOf
from floodline.model.file import Model
from floodline.model.preparation import Values
from floodline.store.database import sole_use

with needing_extras():
    from floodline.feedback.correcting import CORRECTED_BY, Lesson, save_corrected
    from floodline.feedback.plain_floods import plain_floods
    from floodline.feedback.site_windows import lessons_of, ordinary_of
    from floodline.feedback.standard_scenes import standard_scenes
    from floodline.learn.evaluation.setup import Options
    from floodline.learn.methods.candidates import candidates

_FEWEST_ORDINARY = 20  # held-out windows, to tell whether more attacks are found at their cost


def retrain(
    *,
    method: str = DEFAULT,
    promote: bool = False,
    refit: bool = False,
    state: AnyPath | None = None,
    config: AnyPath | None = None,
    tell: Callable[[str], None] = lambda progress: None,
) -> Retraining:
    """Fit a correction of the shipped judge to the marks, and compare it with the model in force.

    With `promote`, a candidate against which there are no `objections` is installed, and a running sensor
    takes it up. `refit` only moves the promoted correction to the judge of a new release, with its own marks
    and method. Raises `InputError` if there is nothing to learn from.
    """
    folder, shipped = state_folder(state, config), ModelJudge().model
    threshold = shipped.manifest.threshold
    with closing(Marks(folder, writing=False)) as book:
        marks = book.all(MOST_MARKS)
    with sole_use(folder, "retraining"):
        in_force, outdated, notes = _in_force(folder, shipped)
        taught = marks
        if refit:
            if not outdated:
                raise InputError(f"{folder}: no promoted model holds the judge of another version")
            method = outdated.manifest.settings.get(CORRECTED_BY, method)
            taught = [mark for mark in marks if mark.made.timestamp() <= outdated.path.stat().st_mtime]
        (entrant,) = candidates([method], Options())
        if isinstance(entrant.method, InputError):
            raise entrant.method
        if not METHODS[entrant.name].suits_windows:
            raise InputError(f"{entrant.name} is too slow to judge windows; choose another method")
        with closing(Windows(folder, writing=False)) as windows:
            lessons = list(lessons_of(taught, windows, threshold))
            ordinary, later_ordinary, measured = ordinary_of(marks, windows)
        if not lessons:
            cause = "no mark has windows to learn from" if marks else "nothing is marked"
            raise InputError(f"{folder}: {cause}; see 'floodline mark --help'")
        rehearsal, test = standard_scenes(folder, tell)
        tell(f"fitting {entrant.name}")
        with needing_extras():
            save_corrected(
                folder / models.CANDIDATE,
                shipped,
                entrant.title,
                entrant.method,
                names=FEATURE_NAMES,
                measured=min(measured, *(lesson.columns for lesson in lessons), key=len),
                lessons=lessons,
                ordinary=ordinary,
                rehearsed=rehearsal.values,
                is_attack=rehearsal.is_attack,
            )
        pair = in_force, ModelJudge(folder / models.CANDIDATE).model
        on_marks = tuple(_errors_on(lesson, pair) for lesson in lessons)
        on_ordinary = _errors("the site's ordinary traffic", later_ordinary, False, pair, threshold)
        on_scenarios = tuple(test.errors(shipped, pair[1], on_marked_targets=False))
        too_open, costs = blind_spots(
            tuple(test.errors(shipped, pair[1], on_marked_targets=True)), on_scenarios
        )
        notes += costs
        objections = (
            *_untestable(lessons, len(later_ordinary), shipped),
            *plain_floods(lessons, rehearsal, shipped),
            *objections_to(on_marks, on_ordinary, on_scenarios, is_refit=outdated is not None),
            *too_open,
        )
        unused = sorted({mark.id for mark in taught} - {lesson.name for lesson in lessons})
        notes += (f"Mark {name} has no window that the judge could learn from." for name in unused)
        result = Retraining(
            pair[1].path, entrant.title, on_marks, on_ordinary, on_scenarios, objections, tuple(notes)
        )
        if objections or not promote:
            return result
        path = models.replace_with_refit(outdated.path) if refit and outdated else models.promote(folder)
        return replace(result, candidate=path, promoted=path)


def _in_force(folder: Path, shipped: Model) -> tuple[Model, Model | None, list[str]]:
    """The model that a sensor judges with, a promoted one that holds another judge, and notes on them."""
    compared = "The candidate is compared with the shipped judge."
    try:
        promoted = ModelJudge(models.model_in_force(folder)).model
    except InputError as error:
        return shipped, None, [f"{error}. {compared}"]
    if models.has_earlier_judge(promoted, shipped):
        return shipped, promoted, [f"{promoted.path.name} holds the judge of another version. {compared}"]
    return promoted, None, []


def _errors_on(lesson: Lesson, pair: Sequence[Model]) -> Errors:
    bar = pair[1].manifest.threshold * (1 if lesson.is_attack else GOING_ON)  # which keeps an alarm going
    errors = _errors(lesson.name, lesson.held_out, lesson.is_attack, pair, bar, lambda row: lesson.target)
    # What the shipped judge makes of columns that were never measured is a guess. The alarm is a fact.
    is_unproven = lesson.is_migrated and not lesson.is_attack and not pair[0].manifest.correction
    return errors._replace(before=errors.cases) if is_unproven else errors


def _errors(
    name: str, values: Values, is_attack: bool, pair: Sequence[Model], bar: float, on: TargetOf | None = None
) -> Errors:
    wrong = (((model.predict_named(values, FEATURE_NAMES, on) >= bar) != is_attack).sum() for model in pair)
    return Errors(name, len(values), *map(int, wrong))


def _untestable(lessons: Sequence[Lesson], ordinary: int, shipped: Model) -> Iterator[str]:
    for lesson in lessons:
        judged = np.median(shipped.predict_named(lesson.whole, FEATURE_NAMES))
        if lesson.is_attack and judged < shipped.manifest.threshold and ordinary < _FEWEST_ORDINARY:
            yield (
                f"too little ordinary traffic is kept to test mark {lesson.name} against; let the sensor run"
            )
