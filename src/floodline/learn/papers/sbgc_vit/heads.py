"""The four heads, each tuned by Bayesian optimisation with 8-fold cross-validation."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from floodline.learn.data.splits import assign_folds
from floodline.learn.methods.estimator import Context, TrainingRows
from floodline.learn.methods.settings import Range, Space
from floodline.learn.methods.shallow.bayes import KERNELS, GaussianBayes, KernelBayes
from floodline.learn.methods.shallow.forest import RandomForest
from floodline.learn.methods.shallow.neighbours import DISTANCES, WEIGHTINGS, Neighbours
from floodline.learn.methods.shallow.softmax import SoftmaxModel
from floodline.learn.methods.shallow.svm import KernelSvm
from floodline.learn.search.samplers import minimise

Head: TypeAlias = SoftmaxModel | RandomForest

FOLDS = 8

_ROWS_TO_TUNE_ON = 1200


class HeadSpec(NamedTuple):
    make: Callable[..., Head]
    space: Space
    first: dict[str, Any]  # tried first, and used where there is no search


def _bayes(density: Any, width: float) -> Head:
    return GaussianBayes() if density == "normal" else KernelBayes(kernel=density, width=width)


HEADS = {
    "svm": HeadSpec(
        KernelSvm,
        {
            "kernel": ("linear", "quadratic", "cubic", "rbf"),
            "C": Range(0.03, 30.0, log=True),
            "multiclass": ("ovo", "ovr"),
        },
        {"kernel": "rbf", "C": 1.0, "multiclass": "ovo"},
    ),
    "knn": HeadSpec(
        Neighbours,
        {"k": Range(1, 60, log=True), "metric": DISTANCES, "weighting": tuple(WEIGHTINGS)},
        {"k": 15, "metric": "euclidean", "weighting": "inverse"},
    ),
    "nb": HeadSpec(
        _bayes,
        {"density": ("normal", *KERNELS), "width": Range(0.3, 3.0, log=True)},
        {"density": "gaussian", "width": 1.0},
    ),
    "rf": HeadSpec(
        RandomForest,
        {
            "trees": Range(10, 100, log=True),
            "splits": Range(4, 256, log=True),
            "features_per_split": Range(0.05, 0.5),
        },
        {"trees": 40, "splits": 64, "features_per_split": 0.2},
    ),
}


def fit_head(name: str, chosen: dict[str, Any], rows: TrainingRows, seed: int) -> Head:
    head = HEADS[name].make(**chosen)
    if "random_state" in head.get_params():
        head.set_params(random_state=seed)
    return head.fit(rows.values, rows.classes, rows.weights)


def tune_head(
    name: str, rows: TrainingRows, trials: int, seed: int, context: Context
) -> dict[str, Any] | None:
    """The settings with the lowest Brier score, which is steadier than a count of a few errors.

    None if the rows are too few for the folds.
    """
    rng = np.random.default_rng(seed)
    rows = rows[rng.permutation(len(rows))[:_ROWS_TO_TUNE_ON]]
    rows = rows[np.bincount(rows.classes)[rows.classes] >= FOLDS]  # then each fold has every class
    if len(classes := np.unique(rows.classes)) < 2:
        return None
    fold = assign_folds(np.arange(len(rows)), rows.classes, FOLDS, rng)

    def brier_score(chosen: dict[str, Any]) -> float:
        context.tell(f"cross-validating the {name} head")
        misses = (rows.classes[:, None] == classes).astype(float)
        for is_held in (fold == number for number in range(FOLDS)):
            head = fit_head(name, chosen, rows[~is_held], seed)
            misses[is_held] -= head.predict_proba(rows.values[is_held])
        return float(np.average((misses**2).sum(axis=1), weights=rows.weights))

    _, space, first = HEADS[name]
    return minimise(
        brier_score, space, sampler="gp", trials=trials, seed=seed, deadline=context.deadline, first=first
    )
