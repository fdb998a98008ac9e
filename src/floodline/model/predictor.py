"""From rows to probabilities: the preparation, then the graph."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from floodline.model.graph import GraphError, Session
from floodline.model.preparation import Step, Values, prepare

Probabilities: TypeAlias = NDArray[np.floating]  # rows by classes, ordinary traffic first
Predict: TypeAlias = Callable[[Values], Probabilities]

_ROWS_AT_A_TIME = 1024  # keeps a network's activations near the cache


@dataclass(frozen=True)
class Predictor:
    """ONNX Runtime is loaded at the first prediction, so quiet traffic never pays for it."""

    preparation: tuple[Step, ...]
    graph: bytes

    def __call__(self, values: Values) -> Probabilities:
        """`values` are rows by columns, or rows by steps by columns. Raises GraphError."""
        session = self._session

        def run(first: int) -> Probabilities:
            part = values[first : first + _ROWS_AT_A_TIME]
            try:
                prepared = prepare(self.preparation, part)
            except (IndexError, TypeError, ValueError) as error:
                raise GraphError(f"its preparation does not fit its columns: {error}") from error
            return session.run(prepared, present_steps(part))

        if len(values) <= _ROWS_AT_A_TIME:
            return run(0)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return np.concatenate(list(pool.map(run, range(0, len(values), _ROWS_AT_A_TIME))))

    @cached_property
    def _session(self) -> Session:
        return Session(self.graph)


def present_steps(values: Values) -> Values | None:
    """For sequences, 1 for each step that there is. A step of nothing but unknowns pads a short one."""
    return np.asarray(~np.isnan(values).all(axis=2), np.float32) if values.ndim == 3 else None


def attack_probability(probabilities: Probabilities) -> NDArray[np.floating]:
    return np.minimum(probabilities[:, 1:].sum(axis=1), 1)  # type: ignore[no-any-return]


def predicted_classes(probabilities: Probabilities, threshold: float) -> NDArray[np.int16]:
    """Ordinary below the threshold, else the likeliest kind of attack."""
    kind = 1 + probabilities[:, 1:].argmax(axis=1)
    return np.where(attack_probability(probabilities) >= threshold, kind, 0).astype(np.int16)
