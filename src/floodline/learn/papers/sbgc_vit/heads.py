"""The four heads, each tuned by Bayesian optimisation with 8-fold cross-validation."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from floodline.learn.data.splits import deal
from floodline.learn.methods.estimator import Context, TrainingRows
from floodline.learn.methods.shallow.forest import Forest
from floodline.learn.methods.shallow.gaussian import GaussianBayes
from floodline.learn.methods.shallow.kernel_bayes import KERNELS, KernelBayes
from floodline.learn.methods.shallow.neighbours import METRICS, WEIGHTINGS, Neighbours
from floodline.learn.methods.shallow.softmax import SoftmaxModel
from floodline.learn.methods.shallow.svm import KernelSvm
from floodline.learn.search.minimise import minimise
from floodline.learn.spaces import Space, Span

Head: TypeAlias = SoftmaxModel | Forest

FOLDS = 8

_ROWS_TO_TUNE_ON = 1200


class Recipe(NamedTuple):
    make: Callable[..., Head]
    space: Space
    first: dict[str, Any]  # tried first, and used where there is no search


def _bayes(density: Any, width: float) -> Head:
    return GaussianBayes() if density == "normal" else KernelBayes(kernel=density, width=width)


HEADS = {
    "svm": Recipe(
        KernelSvm,
        {
            "kernel": ("linear", "quadratic", "cubic", "rbf"),
            "C": Span(0.03, 30.0, log=True),
            "multiclass": ("ovo", "ovr"),
        },
        {"kernel": "rbf", "C": 1.0, "multiclass": "ovo"},
    ),
    "knn": Recipe(
        Neighbours,
        {"k": Span(1, 60, log=True), "metric": METRICS, "weighting": tuple(WEIGHTINGS)},
        {"k": 15, "metric": "euclidean", "weighting": "inverse"},
    ),
    "nb": Recipe(
        _bayes,
        {"density": ("normal", *KERNELS), "width": Span(0.3, 3.0, log=True)},
        {"density": "gaussian", "width": 1.0},
    ),
    "rf": Recipe(
        Forest,
        {
            "trees": Span(10, 100, log=True),
            "splits": Span(4, 256, log=True),
            "features_per_split": Span(0.05, 0.5),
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
    fold = deal(np.arange(len(rows)), rows.classes, FOLDS, rng)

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
