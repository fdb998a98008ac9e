"""A method's trials inside one fold: small fits, each scored on validation rows that it never met."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, sqrt
from time import monotonic, perf_counter

import numpy as np
from sklearn.base import clone

from floodline.errors import InputError
from floodline.learn.data.examples import Indexes
from floodline.learn.evaluation.fitting import Fit, Task, probabilities_of
from floodline.learn.methods.estimator import Context, Method, TrainingRows
from floodline.learn.search.journal import Score
from floodline.model.predictor import Probabilities

_TIE_BREAK = 0.01  # the weight of the squared error, which tells apart settings that miss as many rows


@dataclass(frozen=True, slots=True)
class Bench:
    """The same rows for every trial."""

    method: Method
    task: Task
    train: TrainingRows
    watched: TrainingRows | None  # what the method takes for its validation rows; it may fit parts on them
    scored: TrainingRows

    @classmethod
    def of(cls, method: Method, task: Task, train: Indexes, scored: Indexes, most: int) -> "Bench":
        fitted, watched = min(most, method.max_rows or most), train[:0]
        if method.needs_validation:
            train, watched = task.hold_out(train)
        return cls(
            method,
            task,
            task.rows(method, train, fitted, training=True),
            task.rows(method, watched, fitted // 4) if len(watched) else None,
            task.rows(method, scored, most),
        )

    def score(self, settings: dict[str, object], threads: int, deadline: float) -> Score | None:
        """None if the deadline cut it short."""
        start, layout = perf_counter(), self.task.examples.layout
        context = Context(layout=layout, validation=self.watched, threads=threads, deadline=deadline)
        try:
            method = clone(self.method).set_params(**settings)
            method.fit(self.train.values, self.train.classes, self.train.weights, context=context)
            if monotonic() >= deadline:
                return None
            answer = probabilities_of(method, self.scored.values, len(self.task.classes))
        except (InputError, ValueError, ArithmeticError) as error:  # libraries refuse NaN by ValueError
            return Score(inf, None, perf_counter() - start, str(error))
        return Score(*_losses(answer, self.scored), perf_counter() - start)

    def loss_of(self, fit: Fit) -> float:
        return _losses(probabilities_of(fit.method, self.scored.values, len(self.task.classes)), self.scored)[
            0
        ]

    def standard_error(self, error: float) -> float:
        """Never less than one row's worth."""
        weights = self.scored.weights
        rows = len(self.scored) if weights is None else float(weights.sum() ** 2 / (weights**2).sum())
        return max(sqrt(error * (1 - error) / rows), 1 / rows)

    def identity(self) -> Iterator[bytes]:
        """All that a trial's score depends on, beside its own settings."""
        method, task = self.method, self.task
        yield repr((type(method), method.get_params(), task.examples.layout, task.classes)).encode()
        for rows in filter(None, (self.train, self.watched, self.scored)):
            yield from (
                array.tobytes() for array in (rows.values, rows.classes, rows.weights) if array is not None
            )


def _losses(answer: Probabilities, rows: TrainingRows) -> tuple[float, float]:
    error = float(np.average(answer.argmax(axis=1) != rows.classes, weights=rows.weights))
    squared = np.square(answer - np.eye(answer.shape[1])[rows.classes]).sum(axis=1)
    return error + _TIE_BREAK * float(np.average(squared, weights=rows.weights)), error
