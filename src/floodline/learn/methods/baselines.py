"""The baselines of every comparison: the majority class, and a rule on one column (after Holte, 1993)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from floodline.learn.data.examples import Examples, Indexes, spread_over
from floodline.learn.export.graphs import serialised
from floodline.learn.methods.estimator import Context, Method, TrainingRows
from floodline.model.graph import INPUT, OUTPUT
from floodline.model.predictor import Probabilities
from floodline.model.preparation import Step, Values

_MOST_BANDS, _ROWS_FOR_A_BAND = 256, 20
_ROWS_TO_CHOOSE_ON = 50_000
_LEAKING_ACCURACY = 0.98  # balanced accuracy
_FEWEST_FOR_LEAKAGE = 20


class Lookup(NamedTuple):
    """The classes' shares in each band of one column. The last band is for unknown values."""

    edges: Values
    shares: Values

    def __call__(self, column: Values) -> Probabilities:
        return self.shares[_bands(self.edges, column)]


def _bands(edges: Values, column: Values) -> Indexes:
    return np.where(np.isnan(column), len(edges) + 1, np.searchsorted(edges, column))


def _lookup(column: Values, classes: Indexes, weights: NDArray[np.float64], count: int) -> Lookup:
    bands = int(np.clip(len(column) // _ROWS_FOR_A_BAND, 2, _MOST_BANDS))
    known = np.sort(column[~np.isnan(column)])
    cuts = known[np.arange(1, bands) * len(known) // bands] if len(known) else known
    # A value that fills a band gets that band to itself.
    values, repeats = np.unique(cuts, return_counts=True)
    edges = np.union1d(values, np.nextafter(values[repeats > 1], np.float32(-np.inf)))
    cells = _bands(edges, column) * count + classes
    totals = np.bincount(cells, weights, (len(edges) + 2) * count).reshape(-1, count)
    totals += totals.sum(axis=0) / totals.sum()
    return Lookup(edges, (totals / totals.sum(axis=1, keepdims=True)).astype(np.float32))


def _column_accuracies(values: Values, classes: Indexes, weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each column's weighted accuracy on every other row, with its bands taken from the rest."""
    count, accuracies = int(classes.max()) + 1, []
    for column in values.T:
        lookup = _lookup(column[::2], classes[::2], weights[::2] + 1e-12, count)
        accuracies.append(weights[1::2] @ (lookup(column[1::2]).argmax(axis=1) == classes[1::2]))
    return np.asarray(np.array(accuracies) / max(weights[1::2].sum(), 1e-12))


def leaking_columns(examples: Examples) -> dict[str, float]:
    """The columns that alone nearly tell attack from ordinary, with their balanced accuracy, best first."""
    sides = [np.flatnonzero(examples.attack == is_attack) for is_attack in (False, True)]
    per_class = min(*map(len, sides), _ROWS_TO_CHOOSE_ON // 2)
    if per_class < _FEWEST_FOR_LEAKAGE:
        return {}
    rows = np.concatenate([spread_over(side, per_class) for side in sides])
    accuracies = _column_accuracies(
        examples.values[rows], examples.attack[rows].astype(np.intp), np.ones(len(rows))
    )
    best = np.argsort(-accuracies, kind="stable")
    return {
        examples.layout.columns[place]: float(accuracies[place])
        for place in best
        if accuracies[place] >= _LEAKING_ACCURACY
    }


class OneRule(Method):
    """The one column whose bands of values best predict the class."""

    is_quick = is_baseline = True
    threshold_rule = "even"

    def _fit(self, rows: TrainingRows, context: Context) -> None:
        weights = np.ones(len(rows.values)) if rows.weights is None else rows.weights
        some = np.random.default_rng(self.random_state).permutation(len(weights))[:_ROWS_TO_CHOOSE_ON]
        place = int(_column_accuracies(rows.values[some], rows.classes[some], weights[some]).argmax())
        column = self._prepare_with(Step("select", (place,)), rows).values[:, 0]
        self.lookup_ = _lookup(column, rows.classes, weights, len(self.classes_))

    def _probabilities(self, prepared: Values, present: Values | None) -> Probabilities:
        return self.lookup_(prepared[:, 0])

    def _graph(self) -> bytes:
        edges, shares = self.lookup_
        nodes = [
            helper.make_node("Greater", [INPUT, "edges"], ["above"]),
            helper.make_node("Cast", ["above"], ["ones"], to=TensorProto.INT64),
            helper.make_node("ReduceSum", ["ones", "across"], ["passed"]),
            helper.make_node("IsNaN", [INPUT], ["unknown"]),
            helper.make_node("Where", ["unknown", "last", "passed"], ["band"]),
            helper.make_node("GatherND", ["shares", "band"], [OUTPUT]),
        ]
        constants = {
            "edges": np.append(edges, np.float32(np.inf)),
            "across": np.array([1]),
            "last": np.array([len(edges) + 1]),
            "shares": shares,
        }
        return serialised(nodes, constants, 1, len(self.classes_))


class Majority(OneRule):
    """The commonest class, whatever the row: a rule with one band."""

    def _fit(self, rows: TrainingRows, context: Context) -> None:
        self._prepare_with(Step("select", (0,)), rows)
        totals = np.bincount(rows.classes, rows.weights)
        self.lookup_ = Lookup(
            np.zeros(0, np.float32), np.tile(totals / totals.sum(), (2, 1)).astype(np.float32)
        )
