"""Gaussian naive Bayes. Each class's log-likelihood is a weighted sum of the values and their squares."""

import numpy as np
from onnx import helper
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.naive_bayes import GaussianNB

from floodline.learn.data.examples import Indexes, spread_over
from floodline.learn.methods.estimator import settings
from floodline.learn.methods.shallow.softmax import Doubles, Piece, SoftmaxModel

_LEAST = 1e-12  # variance or weight, so that constant columns and weightless classes stay finite
_ROWS_TO_TEMPER_ON = 20_000


@settings
class GaussianBayes(SoftmaxModel):
    var_smoothing: float = 1e-9  # this share of the largest variance is added to all
    tempered: bool = False  # correlated columns count many times over, which makes it far too sure

    def _fit(self, values: Doubles, classes: Indexes, weights: Doubles) -> None:
        fitted = GaussianNB(var_smoothing=self.var_smoothing).fit(values, classes, weights + _LEAST)
        means, variances = fitted.theta_, np.maximum(fitted.var_, _LEAST)
        self.weights_ = np.hstack([means / variances, -0.5 / variances]).T
        self.offsets_ = np.log(fitted.class_prior_) - (means**2 / variances + np.log(variances)).sum(1) / 2
        if self.tempered:
            some = spread_over(np.arange(len(values)), _ROWS_TO_TEMPER_ON)
            logits = self._terms(values[some]) @ self.weights_ + self.offsets_
            factor = _tempering(logits, classes[some], weights[some])
            self.weights_, self.offsets_ = self.weights_ * factor, self.offsets_ * factor

    def _terms(self, values: Doubles) -> Doubles:
        return np.hstack([values, values**2])

    def _term_nodes(self) -> Piece:
        return [
            helper.make_node("Mul", ["values", "values"], ["squares"]),
            helper.make_node("Concat", ["values", "squares"], ["terms"], axis=1),
        ], {}


def _tempering(logits: Doubles, classes: Indexes, weights: Doubles) -> float:
    """The factor on the logits, at most 1, that gives the lowest loss. The likeliest class stays the same."""

    def loss(exponent: float) -> float:
        return float(-weights @ log_softmax(logits * 10**exponent, axis=1)[np.arange(len(classes)), classes])

    return float(10 ** minimize_scalar(loss, bounds=(-4, 0), options={"xatol": 0.02}).x)
