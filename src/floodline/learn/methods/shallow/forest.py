"""A random forest, sized by its trees, their splits, and the features that a split may choose from."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier

from floodline.learn.export.graphs import ML_DOMAIN, OPERATOR_SETS, serialised
from floodline.learn.methods.estimator import settings
from floodline.learn.methods.shallow.softmax import Doubles
from floodline.model.graph import INPUT


@settings
class RandomForest(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    trees: int = 40
    splits: int = 64  # at most, in each tree
    features_per_split: float = 0.2  # as a share of all
    random_state: int = 0

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:  # noqa: N803
        self.forest_ = RandomForestClassifier(
            self.trees,
            max_leaf_nodes=self.splits + 1,
            max_features=float(self.features_per_split),
            random_state=self.random_state,
        ).fit(X, y, sample_weight)
        self.classes_, self.n_features_in_ = self.forest_.classes_, self.forest_.n_features_in_
        return self

    def predict_proba(self, X: ArrayLike) -> Doubles:  # noqa: N803
        return np.asarray(self.forest_.predict_proba(X))

    def predict(self, X: ArrayLike) -> NDArray[Any]:  # noqa: N803
        return np.asarray(self.forest_.predict(X))

    def graph(self) -> bytes:
        from skl2onnx import convert_sklearn  # slow to import, and the other heads do without it
        from skl2onnx.common.data_types import FloatTensorType

        converted = convert_sklearn(
            self.forest_,
            initial_types=[(INPUT, FloatTensorType([None, self.n_features_in_]))],
            options={"zipmap": False},
            target_opset={"": OPERATOR_SETS[""], ML_DOMAIN: OPERATOR_SETS[ML_DOMAIN]},
        )
        # Its own graph has a random name, and the labels as a second output.
        return serialised(converted.graph.node, {}, self.n_features_in_, len(self.classes_))
