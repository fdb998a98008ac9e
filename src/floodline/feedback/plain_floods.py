"""False marks that would excuse a flood that anyone can send. Scores cannot show these, since an exception
for one real flood can be narrow enough to cost no simulated one."""

from collections.abc import Iterator, Sequence

import numpy as np

from floodline.feedback.correcting import Lesson, Likeness
from floodline.feedback.standard_scenes import Scenes
from floodline.measure.classes import JUDGED_CLASSES
from floodline.measure.schema import FEATURE_NAMES
from floodline.model.file import Model
from floodline.model.preparation import Values
from floodline.traffic.addresses import overlaps

_SURE = 0.9  # the judge's median probability
_HARMFUL_PPS = 1000
_MOST_RETRIES = 12  # times the usual rate, when clients repeat their SYNs
_FEW_SOURCES = 1 / 20  # as the chance that two packets have the same
_SHORTEST_RUN = 2  # windows
_SEEN_BEFORE = 3 / 4  # of a flood's windows, in another mark


def plain_floods(lessons: Sequence[Lesson], rehearsal: Scenes, judge: Model) -> Iterator[str]:
    """An objection to each such mark, unless a second mark on its target says the same."""
    false_alarms = [lesson for lesson in lessons if not lesson.is_attack]
    for lesson in false_alarms:
        likeness = Likeness(rehearsal.values, rehearsal.is_attack, lesson.columns)
        others = [
            alarm for alarm in false_alarms if alarm is not lesson and overlaps(alarm.target, lesson.target)
        ]
        for whole in _parts(lesson.whole):
            part = whole[_column(whole, "pps") >= _HARMFUL_PPS]
            is_aside = len(whole) < len(lesson.whole) / 2  # the mark is mostly about other traffic
            if len(part) < _SHORTEST_RUN or (_is_from_known_senders(part) and not is_aside):
                continue
            judged, like_attacks = (
                np.median(judge.predict_named(part, FEATURE_NAMES)),
                likeness.to_attacks(part),
            )
            is_confirmed = any(likeness.share_near(part, other.whole) >= _SEEN_BEFORE for other in others)
            if judged >= _SURE and like_attacks > 1 / 2 and not is_confirmed:
                yield (
                    f"mark {lesson.name} calls a plain flood false: {len(part):,} of its windows have "
                    f"{_typical(part, 'packets'):,.0f} packets a second, and the shipped judge gives them "
                    f"{judged:.2%}. Take it back with 'floodline mark {lesson.name} forget'. If it was "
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
        is_odd |= (_column(own, "same_source") > _FEW_SOURCES) != (
            _typical(own, "same_source") > _FEW_SOURCES
        )
        edges = np.flatnonzero(np.diff(np.r_[False, is_odd, False])).reshape(-1, 2)
        yield from (own[first:end] for first, end in edges if end - first >= _SHORTEST_RUN)


def _is_from_known_senders(values: Values) -> bool:
    """Clients that try again, or a few machines, which the operator can tell for the site's own."""
    are_clients = _typical(values, "rise") <= _MOST_RETRIES or _typical(values, "from_clients") > 1 / 2
    return are_clients or _typical(values, "same_source") > _FEW_SOURCES


def _typical(values: Values, name: str) -> float:
    known = (column := _column(values, name))[~np.isnan(column)]
    return float(np.median(known)) if len(known) else np.nan


def _column(values: Values, name: str) -> Values:
    return values[:, FEATURE_NAMES.index(name)]
