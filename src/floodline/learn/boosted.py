"""The `boosted` method: LightGBM trees that are small, quick to run and hard to fit to one network."""

from functools import partial
from time import monotonic
from typing import Any, ClassVar

import lightgbm
import numpy as np

from floodline.learn.export.graphs import tree_graph
from floodline.learn.methods.defaults import TABLE_DEFAULTS
from floodline.learn.methods.estimator import Context, Method, TrainingRows, settings
from floodline.learn.methods.settings import Range, Space
from floodline.learn.results import Round
from floodline.model.predictor import Probabilities
from floodline.model.preparation import Values

_REPRODUCIBLE = {"deterministic": True, "force_col_wise": True, "verbosity": -1}
_SMALL_TABLE_ROWS = 300
_FEWEST_TREES = 20
_ROWS_FOR_THREADS = 200_000  # with fewer, OpenMP threads mostly wait for each other


@settings
class Boosted(Method):
    """A setting left at None takes the default for the kind of table."""

    is_quick = True
    most_words = 200
    threshold_rule = "budget"
    space: ClassVar[Space] = {
        "trees": Range(40, 400, log=True),
        "leaves": Range(4, 64, log=True),
        "learning_rate": Range(0.03, 0.3, log=True),
    }

    trees: int | None = None
    leaves: int | None = None
    learning_rate: float | None = None

    def _fit(self, rows: TrainingRows, context: Context) -> None:
        self.threads_ = context.threads if len(rows.values) >= _ROWS_FOR_THREADS else 1
        training = lightgbm.Dataset(rows.values, rows.classes, weight=rows.weights)
        datasets = [training]
        if validation := self._validation(context):
            datasets.append(training.create_valid(validation.values, validation.classes, validation.weights))
        losses: dict[str, dict[str, list[Any]]] = {}
        self.booster_ = lightgbm.train(
            self._settings(rows, context),
            training,
            valid_sets=datasets,
            callbacks=[lightgbm.record_evaluation(losses), partial(_stop_at, context.deadline)],
        )
        series = [next(iter(loss.values())) for loss in losses.values()]
        self.rounds_ = [
            Round(number, *map(float, loss)) for number, loss in enumerate(zip(*series, strict=True), 1)
        ]

    def _settings(self, rows: TrainingRows, context: Context) -> dict[str, object]:
        layout, classes = context.layout, len(self.classes_)
        parameters = dict(TABLE_DEFAULTS[layout.table].boosted)
        if (scale := len(rows.values) / _SMALL_TABLE_ROWS) < 1:  # or a small table allows no split at all
            parameters |= {"min_data_in_leaf": max(round(20 * scale), 2), "lambda_l2": 10 * scale}
            parameters |= {"feature_fraction": 1, "min_data_in_bin": 1}
        chosen = {
            "num_iterations": self.trees,
            "num_leaves": self.leaves,
            "learning_rate": self.learning_rate,
        }
        parameters |= {name: value for name, value in chosen.items() if value is not None}
        if self.leaves:
            parameters["max_depth"] = -1
        parameters |= (
            {"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": classes}
        )
        if layout.trends and classes == 2:
            parameters["monotone_constraints"] = list(layout.trends)
        return parameters | _REPRODUCIBLE | {"seed": self.random_state, "num_threads": self.threads_}

    def _probabilities(self, prepared: Values, present: Values | None) -> Probabilities:
        answer = np.asarray(self.booster_.predict(prepared, num_threads=self.threads_))
        return answer if answer.ndim == 2 else np.stack([1 - answer, answer], axis=1)

    def _graph(self) -> bytes:
        trees = [tree["tree_structure"] for tree in self.booster_.dump_model()["tree_info"]]
        return tree_graph(trees, self.booster_.num_feature(), len(self.classes_))


def _stop_at(deadline: float, state: lightgbm.callback.CallbackEnv) -> None:
    if monotonic() >= deadline and state.iteration >= _FEWEST_TREES:
        raise lightgbm.EarlyStopException(state.iteration, state.evaluation_result_list or [])
