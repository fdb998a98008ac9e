"""Our scores in each paper's own terms."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from floodline.learn.evaluation.reproductions.results import Score
from floodline.learn.results import Assessment


def measures(assessment: Assessment, fold_errors: Sequence[float]) -> dict[str, Score]:
    """Of a model that tells attack from benign. Those that the rows do not define are left out."""
    scores = {
        name: Score(getattr(assessment.metrics, name), interval)
        for name, interval in assessment.intervals.items()
    }
    confusion = assessment.confusion
    by_label, is_attack = np.array(confusion.counts), np.array(confusion.labels) != confusion.classes[0]
    counts = np.array([by_label[~is_attack].sum(axis=0), by_label[is_attack].sum(axis=0)])
    right, true, predicted, rows = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0), counts.sum()

    def weighted(share_of: np.ndarray) -> float:
        """A class that is never predicted counts as 0, as in scikit-learn."""
        return float(np.average(right / np.maximum(share_of, 0.5), weights=true))

    scores |= {
        "weighted_precision": Score(weighted(predicted)),
        "weighted_recall": Score(weighted(true)),
        "weighted_f1": Score(weighted((true + predicted) / 2)),
        "fp_of_all": Score(float(counts[0, 1] / rows)),
        "fn_of_all": Score(float(counts[1, 0] / rows)),
    }
    low, high = assessment.intervals["accuracy"]
    interval = fold_interval(fold_errors) if len(fold_errors) > 1 else (1 - high, 1 - low)
    return scores | {"error": Score(float((rows - right.sum()) / rows), interval)}


def fold_interval(errors: Sequence[float]) -> tuple[float, float]:
    """Student's 95% interval for the mean."""
    mean, margin = np.mean(errors), stats.t.ppf(0.975, len(errors) - 1) * stats.sem(errors)
    return max(float(mean - margin), 0), min(float(mean + margin), 1)
