"""Gaussian naive Bayes. Each class's log-likelihood is a weighted sum of the values and their squares."""

import numpy as np
from onnx import helper
from sklearn.naive_bayes import GaussianNB

from floodline.learn.estimator import settings
from floodline.learn.examples import Indexes
from floodline.learn.shallow.softmax import Doubles, Piece, SoftmaxModel

_LEAST = 1e-12  # variance or weight, so that constant columns and weightless classes stay finite


@settings
class GaussianBayes(SoftmaxModel):
    var_smoothing: float = 1e-9  # this share of the largest variance is added to all

    def _fit(self, values: Doubles, classes: Indexes, weights: Doubles) -> None:
        fitted = GaussianNB(var_smoothing=self.var_smoothing).fit(values, classes, weights + _LEAST)
        means, variances = fitted.theta_, np.maximum(fitted.var_, _LEAST)
        self.weights_ = np.hstack([means / variances, -0.5 / variances]).T
        self.offsets_ = np.log(fitted.class_prior_) - (means**2 / variances + np.log(variances)).sum(1) / 2

    def _terms(self, values: Doubles) -> Doubles:
        return np.hstack([values, values**2])

    def _term_nodes(self) -> Piece:
        return [
            helper.make_node("Mul", ["values", "values"], ["squares"]),
            helper.make_node("Concat", ["values", "squares"], ["terms"], axis=1),
        ], {}
