"""Models whose probabilities are a softmax over weighted terms of a row.

They compute in 64 bits, in the graph too: their terms are large and nearly cancel.
The graphs are built here, not by skl2onnx. On CIC-DDoS2019 its SVM scores 3.7 times slower, and its k-NN
7 times slower and up to 0.85 away from scikit-learn's probabilities. It has no kernel or tempered Bayes.
"""

from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import NodeProto, TensorProto, helper
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from floodline.learn.data.examples import Indexes
from floodline.learn.export.graphs import serialised
from floodline.model.graph import INPUT, OUTPUT

Doubles: TypeAlias = NDArray[np.float64]
Subgraph: TypeAlias = tuple[list[NodeProto], dict[str, NDArray[Any]]]  # of a graph: its nodes and constants

_ROWS_AT_A_TIME = 256


class SoftmaxModel(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    weights_: Doubles  # terms by classes
    offsets_: Doubles

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:  # noqa: N803
        values = np.asarray(X, float)
        self.classes_, classes = np.unique(y, return_inverse=True)
        self.n_features_in_ = values.shape[1]
        weights = np.ones(len(values)) if sample_weight is None else np.asarray(sample_weight, float)
        self._fit(values, classes, weights / weights.mean())
        return self

    def predict_proba(self, X: ArrayLike) -> Doubles:  # noqa: N803
        logits = [self._terms(part) @ self.weights_ for part in in_parts(np.asarray(X, float))]
        return np.asarray(softmax(np.concatenate(logits) + self.offsets_, axis=1))

    def predict(self, X: ArrayLike) -> NDArray[Any]:  # noqa: N803
        return np.asarray(self.classes_[self.predict_proba(X).argmax(axis=1)])

    def graph(self) -> bytes:
        return serialised(*self.piece(OUTPUT), self.n_features_in_, len(self.classes_))

    def piece(self, output: str) -> Subgraph:
        """From the graph's input to probabilities named `output`, which starts all its other names."""
        nodes, constants = self._term_nodes()
        nodes = [
            helper.make_node("Cast", [INPUT], ["values"], to=TensorProto.DOUBLE),
            *nodes,
            helper.make_node("Gemm", ["terms", "weights", "offsets"], ["logits"]),
            helper.make_node("Softmax", ["logits"], ["shares"], axis=1),
            helper.make_node("Cast", ["shares"], [output], to=TensorProto.FLOAT),
        ]
        for names in (side for node in nodes for side in (node.input, node.output)):
            names[:] = [name if name in (INPUT, output) else f"{output}.{name}" for name in names]
        constants |= {"weights": self.weights_, "offsets": self.offsets_}
        return nodes, {f"{output}.{name}": array for name, array in constants.items()}

    def _fit(self, values: Doubles, classes: Indexes, weights: Doubles) -> None:
        raise NotImplementedError

    def _terms(self, values: Doubles) -> Doubles:
        raise NotImplementedError

    def _term_nodes(self) -> Subgraph:
        """The same as `_terms`, from "values" to "terms"."""
        raise NotImplementedError


def in_parts(values: Doubles) -> list[Doubles]:
    """A row may have thousands of terms."""
    return np.split(values, range(_ROWS_AT_A_TIME, len(values), _ROWS_AT_A_TIME))
