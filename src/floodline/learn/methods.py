"""The methods by name, and what each must offer. A method's libraries load only when it is asked for."""

from importlib import import_module
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from floodline.errors import InputError

METHODS = {"boosted": "floodline.learn.boosted"}


class Fitted(Protocol):
    def predict(self, values: NDArray[np.float32]) -> NDArray[np.float64]:
        """Each row's attack probability."""

    def graph(self) -> bytes:
        """An ONNX graph that predicts the same."""


class Fit(Protocol):
    def __call__(
        self,
        values: NDArray[np.float32],
        attack: NDArray[np.bool_],
        *,
        weights: NDArray[np.float64],
        trends: list[int],
        seed: int,
    ) -> Fitted: ...


def load_method(name: str) -> Fit:
    if name not in METHODS:
        raise InputError(f"there is no method {name!r}; the methods are: {', '.join(METHODS)}")
    fit: Fit = import_module(METHODS[name]).fit
    return fit
