"""Paper C's SVM, on the same features as its networks. It stands apart so that it loads no PyTorch."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from floodline.learn.methods.estimator import Context, TrainingRows, settings
from floodline.learn.methods.shallow.svm import KernelSvm
from floodline.learn.methods.stages import step_of
from floodline.learn.papers.populations.features import PopulationMethod
from floodline.model.predictor import Probabilities
from floodline.model.preparation import Values

_LARGEST_UNSCALED = 1e4  # beyond it, rounding swamps the small distances that the kernel tells apart


@settings
class Svm(PopulationMethod):
    paper_settings: ClassVar[Mapping[str, object]] = {"logarithms": False, "max_rows": None}

    max_rows: int | None = 8000
    C: float = 0.1
    gamma: float | None = None  # None is 1 / features

    def _fit(self, rows: TrainingRows, context: Context) -> None:
        rows = self._prepare(rows, context)
        if self.feature_set == "unscaled":
            bound = np.full(rows.values.shape[1], _LARGEST_UNSCALED)
            rows = self._prepare_with(step_of("clip", range(len(bound)), -bound, bound), rows)
        self.machine_ = KernelSvm(C=self.C, gamma=self.gamma, max_rows=None, random_state=self.random_state)
        self.machine_.fit(rows.values, rows.classes, rows.weights)

    def _probabilities(self, prepared: Values, present: Values | None) -> Probabilities:
        return self.machine_.predict_proba(prepared)

    def _graph(self) -> bytes:
        return self.machine_.graph()
