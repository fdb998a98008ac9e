"""Parts of a result, in the form that every view needs."""

from typing import NamedTuple

from floodline.learn.methods.registry import BASELINES
from floodline.learn.results import Assessment, Comparison, LearningResult, Outcome, Training

_WEAK_RECALL = 0.9


class LabelRow(NamedTuple):
    label: str
    recall: float | None
    judged_as: dict[str, int]  # rows by predicted class

    @property
    def rows(self) -> int:
        return sum(self.judged_as.values())

    @property
    def weak(self) -> bool:
        return self.recall is not None and self.recall < _WEAK_RECALL


def outcomes_of(result: LearningResult) -> tuple[Outcome, ...]:
    if isinstance(result, Comparison):
        return result.outcomes
    if isinstance(result, Training):
        return (result.outcome,)
    manifest = result.manifest
    return (Outcome(method=manifest.method, assessment=result.assessment, threshold=manifest.threshold),)


def methods_and_baselines(comparison: Comparison) -> tuple[list[Outcome], list[Outcome]]:
    return (
        [outcome for outcome in comparison.outcomes if outcome.method not in BASELINES],
        [outcome for outcome in comparison.outcomes if outcome.method in BASELINES],
    )


def label_rows(assessment: Assessment) -> list[LabelRow]:
    """Each label's recall beside its row of the confusion matrix."""
    confusion = assessment.confusion
    return [
        LabelRow(label, assessment.by_label.get(label), dict(zip(confusion.classes, counts, strict=True)))
        for label, counts in zip(confusion.labels, confusion.counts, strict=True)
    ]


def top_features(assessment: Assessment, most: int) -> list[tuple[str, float, float]]:
    """The columns that matter, each with its importance and that as a share of the largest."""
    moving = [(column, effect) for column, effect in assessment.importance.items() if effect > 0]
    return [(column, effect, effect / moving[0][1]) for column, effect in moving[:most]]
