"""Naive Bayes, with Gaussian or kernel densities."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from onnx import TensorProto, helper
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.naive_bayes import GaussianNB

from floodline.errors import InputError
from floodline.learn.data.examples import Indexes, spread_over
from floodline.learn.methods.estimator import settings
from floodline.learn.methods.shallow.softmax import Doubles, SoftmaxModel, Subgraph

_LEAST = 1e-12  # variance or weight, so that constant columns and weightless classes stay finite
_ROWS_TO_TEMPER_ON = 20_000

# Each has a variance of 1, so that one bandwidth smooths alike with all.
KERNELS: dict[str, Callable[[Doubles], Doubles]] = {
    "gaussian": lambda offset: np.exp(-(offset**2) / 2),
    "box": lambda offset: (np.abs(offset) <= 3**0.5).astype(float),
    "triangle": lambda offset: np.maximum(1 - np.abs(offset) / 6**0.5, 0),
    "epanechnikov": lambda offset: np.maximum(1 - offset**2 / 5, 0),
}

_POINTS = 256
_MARGIN = 0.25  # of a column's range, on each side of it
_LEAST_SHARE = 1e-6  # at a point, or one column could rule a class out


@settings
class GaussianBayes(SoftmaxModel):
    """Each class's log-likelihood is a weighted sum of the values and their squares."""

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

    def _term_nodes(self) -> Subgraph:
        return [
            helper.make_node("Mul", ["values", "values"], ["squares"]),
            helper.make_node("Concat", ["values", "squares"], ["terms"], axis=1),
        ], {}


def _tempering(logits: Doubles, classes: Indexes, weights: Doubles) -> float:
    """The factor on the logits, at most 1, that gives the lowest loss. The likeliest class stays the same."""

    def loss(exponent: float) -> float:
        return float(-weights @ log_softmax(logits * 10**exponent, axis=1)[np.arange(len(classes)), classes])

    return float(10 ** minimize_scalar(loss, bounds=(-4, 0), options={"xatol": 0.02}).x)


@settings
class KernelBayes(SoftmaxModel):
    """Log-densities are kept on a grid, so a row costs the same however many rows were fitted."""

    kernel: Literal["gaussian", "box", "triangle", "epanechnikov"] = "gaussian"
    width: float = 1.0  # times the normal reference bandwidth, 1.06 deviations / rows ** 0.2

    def _fit(self, values: Doubles, classes: Indexes, weights: Doubles) -> None:
        if self.kernel not in KERNELS or not self.width > 0:
            raise InputError(f"kernel naive Bayes needs a width above 0, and a kernel: {', '.join(KERNELS)}")
        ranges, count = np.ptp(values, axis=0), len(self.classes_)
        ranges[ranges == 0] = 1
        self.lows_ = values.min(axis=0) - _MARGIN * ranges
        self.scales_ = (_POINTS - 1) / ((1 + 2 * _MARGIN) * ranges)
        self.starts_ = _POINTS * np.arange(values.shape[1])
        places = self._places(values)
        shares = [
            [self._shares(column, weights[classes == label]) for column in places[classes == label].T]
            for label in range(count)
        ]
        self.heights_ = np.log(np.reshape(shares, (count, -1)).T + _LEAST_SHARE)
        self.slopes_ = np.diff(self.heights_, axis=0, append=0)
        self.weights_, self.offsets_ = np.eye(count), np.log(np.bincount(classes, weights) + _LEAST_SHARE)

    def _shares(self, places: Doubles, weights: Doubles) -> Doubles:
        """One class's density over one column's grid."""
        bandwidth = max(self.width * 1.06 * places.std() / len(places) ** 0.2, 1)
        counts = np.bincount(places.round().astype(np.intp), weights, _POINTS)
        kernel = KERNELS[self.kernel](np.arange(1 - _POINTS, _POINTS) / bandwidth)
        return np.asarray(np.convolve(counts, kernel, "valid") / (counts.sum() * kernel.sum() or 1))

    def _places(self, values: Doubles) -> Doubles:
        return np.asarray(np.clip((values - self.lows_) * self.scales_, 0, _POINTS - 1))

    def _terms(self, values: Doubles) -> Doubles:
        beyond, below = np.modf(self._places(values))
        cells = below.astype(np.intp) + self.starts_
        return np.asarray(self.heights_[cells].sum(1) + np.einsum("rf,rfc->rc", beyond, self.slopes_[cells]))

    def _term_nodes(self) -> Subgraph:
        node = helper.make_node
        nodes = [
            node("Sub", ["values", "lows"], ["raised"]),
            node("Mul", ["raised", "scales"], ["scaled"]),
            node("Clip", ["scaled", "first", "last"], ["places"]),
            node("Cast", ["places"], ["below"], to=TensorProto.INT64),
            node("Cast", ["below"], ["whole"], to=TensorProto.DOUBLE),
            node("Sub", ["places", "whole"], ["beyond"]),
            node("Add", ["below", "starts"], ["cells"]),
            node("Gather", ["heights", "cells"], ["height"]),
            node("Gather", ["slopes", "cells"], ["slope"]),
            node("ReduceSum", ["height", "across"], ["base"], keepdims=0),
            node("Einsum", ["beyond", "slope"], ["rise"], equation="rf,rfc->rc"),
            node("Add", ["base", "rise"], ["terms"]),
        ]
        return nodes, {
            "lows": self.lows_,
            "scales": self.scales_,
            "first": np.array(0.0),
            "last": np.array(_POINTS - 1.0),
            "starts": self.starts_,
            "heights": self.heights_,
            "slopes": self.slopes_,
            "across": np.array([1]),
        }
