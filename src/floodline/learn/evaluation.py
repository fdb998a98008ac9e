"""Folds of whole scenes, the threshold and the scores. Neighbouring windows overlap, so no scene is split."""

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from floodline.learn import recipe
from floodline.model.manifest import Metrics, Scores
from floodline.tables.windows import WindowTable

_ROUNDING_MARGIN = 1e-6  # keeps a threshold above the rows that it spares, in 32 bits too


def scene_weights(table: WindowTable) -> NDArray[np.float64]:
    """Weights that average 1, and add up to the same for each label of each scene."""
    pairs = table.scenes * len(table.label_names) + table.labels
    _, group, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    return np.asarray(len(group) / len(sizes) / sizes[group])


def scenes_by_class(table: WindowTable) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which scenes have ordinary rows, and which have attack rows."""
    attack_rows = np.bincount(table.scenes, table.attack)
    return attack_rows < np.bincount(table.scenes), attack_rows > 0


def scene_folds(table: WindowTable, rng: np.random.Generator) -> NDArray[np.intp] | None:
    """Each row's fold, or None where there are too few scenes to hold any out."""
    ordinary, attacked = scenes_by_class(table)
    if min(ordinary.sum(), attacked.sum()) < recipe.MIN_SCENES:
        return None
    # Dealt like cards, ordinary scenes first, then mixed, then pure attacks: each class spreads evenly.
    order = np.lexsort((rng.permutation(len(ordinary)), ~ordinary, attacked))
    return (np.argsort(order) % recipe.FOLDS)[table.scenes]


def choose_threshold(ordinary: NDArray[np.float64], weights: NDArray[np.float64]) -> float:
    """The lowest threshold that keeps these probabilities of ordinary rows within the budget."""
    highest_spared = np.quantile(
        ordinary, 1 - recipe.FALSE_POSITIVE_BUDGET, weights=weights, method="inverted_cdf"
    )
    return float(np.clip(highest_spared + _ROUNDING_MARGIN, recipe.MIN_THRESHOLD, 1))


def held_out_scores(
    table: WindowTable, probability: NDArray[np.float64], folds: NDArray[np.intp]
) -> tuple[Scores, float]:
    """Scores and threshold from held-out probabilities. No fold is scored by a threshold it helped choose."""
    attack, weights = table.attack, scene_weights(table)
    flagged = np.empty_like(attack)
    for fold in (numbers := np.unique(folds)):
        held, others = folds == fold, (folds != fold) & ~attack
        flagged[held] = probability[held] >= choose_threshold(probability[others], weights[others])
    right = np.bincount(table.labels, flagged == attack) / np.bincount(table.labels)
    scores = Scores(
        validation=f"{table.scenes.max() + 1:,} whole scenes held out in {len(numbers)} folds",
        metrics=metrics(attack, flagged, probability),
        by_label=dict(zip(table.label_names, right.tolist(), strict=True)),
    )
    return scores, choose_threshold(probability[~attack], weights[~attack])


def metrics(
    attack: NDArray[np.bool_], flagged: NDArray[np.bool_], probability: NDArray[np.float64]
) -> Metrics:
    found, alarms, attacks = int((flagged & attack).sum()), int(flagged.sum()), int(attack.sum())
    recall, fpr = found / attacks, float(flagged[~attack].mean())
    return Metrics(
        rows=len(attack),
        accuracy=float((flagged == attack).mean()),
        precision=found / max(alarms, 1),
        recall=recall,
        f1=2 * found / (alarms + attacks),
        fpr=fpr,
        fnr=1 - recall,
        tnr=1 - fpr,
        auroc=float(roc_auc_score(attack, probability)),
    )
