"""A support vector machine with probabilities.

libsvm solves each two-class problem. A logistic regression on margins of unseen rows calibrates them all at
once (Platt's scaling, for any number of classes), and folds into the weights of the support vectors.
"""

import warnings
from itertools import combinations
from typing import Literal

import numpy as np
from onnx import helper
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from floodline.errors import InputError
from floodline.learn.data.examples import Indexes
from floodline.learn.data.splits import assign_folds
from floodline.learn.methods.estimator import settings
from floodline.learn.methods.shallow.softmax import Doubles, SoftmaxModel, Subgraph, in_parts

_DEGREES = {"quadratic": 2, "cubic": 3}
_KERNELS = ("linear", *_DEGREES, "rbf")
_FOLDS = 3
_STEPS_A_ROW = 50  # bounds the solver, which a large C on noisy rows keeps going for minutes
_LOWEST_EXPONENT = -200.0  # exponent: below it, subnormal numbers would slow everything down


@settings
class KernelSvm(SoftmaxModel):
    kernel: Literal["linear", "quadratic", "cubic", "rbf"] = "rbf"
    C: float = 1.0
    gamma: float | None = None  # None is 1 / features
    multiclass: Literal["ovo", "ovr"] = "ovo"
    max_rows: int | None = 8000  # the solver's time grows with their square
    random_state: int = 0

    def _fit(self, values: Doubles, classes: Indexes, weights: Doubles) -> None:
        if self.kernel not in _KERNELS or self.multiclass not in ("ovo", "ovr"):
            raise InputError(f"an SVM's kernel is one of {', '.join(_KERNELS)}, and its scheme ovo or ovr")
        if not (self.C > 0 and (self.gamma is None or self.gamma > 0)):
            raise InputError("an SVM's C and gamma must be above 0")
        rng = np.random.default_rng(self.random_state)
        order = rng.permutation(len(values))
        one_of_each = order[np.unique(classes[order], return_index=True)[1]]
        some = np.union1d(order[: self.max_rows], one_of_each)
        values, classes, weights = values[some], classes[some], weights[some]
        self.gamma_ = self.gamma or 1 / values.shape[1]
        fold = assign_folds(np.arange(len(values)), classes, _FOLDS, rng)
        margins = np.zeros((len(values), len(self._binary_problems())))
        for is_held in (fold == number for number in np.unique(fold)):
            self._solve(values[~is_held], classes[~is_held], weights[~is_held])
            held = [self._terms(part) @ self.weights_ for part in in_parts(values[is_held])]
            margins[is_held] = np.concatenate(held) + self.offsets_
        self._solve(values, classes, weights)
        slopes, offsets = _calibration(margins, classes, weights)
        self.weights_, self.offsets_ = self.weights_ @ slopes, self.offsets_ @ slopes + offsets

    def _binary_problems(self) -> list[tuple[int, list[int]]]:
        """Each machine's class, and those that it is set against."""
        every = range(len(self.classes_))
        if self.multiclass == "ovr" and len(every) > 2:
            return [(one, [other for other in every if other != one]) for one in every]
        return [(one, [other]) for other, one in combinations(every, 2)]

    def _solve(self, values: Doubles, classes: Indexes, weights: Doubles) -> None:
        """Leaves the weights that give each machine's margin. The machines share their support vectors."""
        problems = self._binary_problems()
        duals, self.offsets_ = np.zeros((len(values), len(problems))), np.zeros(len(problems))
        for place, (one, others) in enumerate(problems):
            rows = np.flatnonzero(np.isin(classes, [one, *others]) & (weights > 0))
            if len(np.unique(is_it := classes[rows] == one)) < 2:
                continue
            machine = SVC(
                kernel="poly" if self.kernel in _DEGREES else self.kernel,
                degree=_DEGREES.get(self.kernel, 1),
                coef0=1,
                C=self.C,
                gamma=self.gamma_,
                max_iter=_STEPS_A_ROW * len(rows),
            )
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                machine.fit(values[rows], is_it, weights[rows])
            duals[rows[machine.support_], place] = machine.dual_coef_[0]
            self.offsets_[place] = machine.intercept_[0]
        supports = duals.any(axis=1)
        vectors, duals = values[supports].T, duals[supports]
        self.weights_ = vectors @ duals if self.kernel == "linear" else duals
        # One product gives the kernel's inside: g·x·v + 1, or -g·|x - v|² but for the row's own length.
        if self.kernel == "rbf":
            self.vectors_, self.shifts_ = 2 * self.gamma_ * vectors, -self.gamma_ * (vectors**2).sum(axis=0)
        else:
            self.vectors_, self.shifts_ = self.gamma_ * vectors, np.ones(len(duals))

    def _terms(self, values: Doubles) -> Doubles:
        if self.kernel == "linear":
            return values
        inside = values @ self.vectors_ + self.shifts_
        if self.kernel in _DEGREES:
            return np.asarray(inside * inside * (inside if self.kernel == "cubic" else 1))
        inside -= self.gamma_ * (values**2).sum(axis=1, keepdims=True)
        return np.asarray(np.exp(inside.clip(_LOWEST_EXPONENT, 0, out=inside), out=inside))

    def _term_nodes(self) -> Subgraph:
        if self.kernel == "linear":
            return [helper.make_node("Identity", ["values"], ["terms"])], {}
        nodes = [helper.make_node("Gemm", ["values", "vectors", "shifts"], ["inside"])]
        constants = {"vectors": self.vectors_, "shifts": self.shifts_}
        if self.kernel in _DEGREES:
            nodes.append(helper.make_node("Pow", ["inside", "degree"], ["terms"]))
            return nodes, constants | {"degree": np.array(_DEGREES[self.kernel], float)}
        nodes += [
            helper.make_node("ReduceSumSquare", ["values"], ["length"], axes=[1]),
            helper.make_node("Mul", ["length", "gamma"], ["own"]),
            helper.make_node("Sub", ["inside", "own"], ["exponent"]),
            helper.make_node("Clip", ["exponent", "faintest", "zero"], ["bounded"]),
            helper.make_node("Exp", ["bounded"], ["terms"]),
        ]
        numbers = {"gamma": self.gamma_, "faintest": _LOWEST_EXPONENT, "zero": 0}
        return nodes, constants | {name: np.array(number, float) for name, number in numbers.items()}


def _calibration(margins: Doubles, classes: Indexes, weights: Doubles) -> tuple[Doubles, Doubles]:
    """The slopes (machines by classes) and offsets that turn margins into logits."""
    # A polynomial kernel gives a few rows vast margins, so the usual size is a median.
    sizes = np.maximum(np.median(np.abs(margins), axis=0), 1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = LogisticRegression(C=10).fit(margins / sizes, classes, weights)
    slopes, offsets = (fitted.coef_ / sizes).T, fitted.intercept_
    if len(offsets) == 1:  # of two classes, the first has the logit 0
        return np.hstack([np.zeros_like(slopes), slopes]), np.append(0.0, offsets)
    return slopes, offsets
