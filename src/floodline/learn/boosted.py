"""The `boosted` method: LightGBM trees that are small, quick to run and hard to fit to one network."""

from typing import Any

import lightgbm
import numpy as np

from floodline.learn import flow_recipe, window_recipe
from floodline.learn.estimator import Context, Method, Rows
from floodline.learn.examples import WINDOWS
from floodline.learn.results import Round
from floodline.learn.tree_graph import tree_graph
from floodline.model.predictor import Probabilities
from floodline.model.preparation import Values

_REPRODUCIBLE = {"deterministic": True, "force_col_wise": True, "verbosity": -1}
_ROWS_FOR_THREADS = 200_000  # with fewer, OpenMP threads mostly wait for each other


class Boosted(Method):
    """A setting left at None takes the recipe's value for the kind of table."""

    is_quick = True
    threshold_rule = "budget"

    def __init__(
        self,
        *,
        trees: int | None = None,
        leaves: int | None = None,
        learning_rate: float | None = None,
        random_state: int = 0,
    ) -> None:
        self.trees, self.leaves, self.learning_rate = trees, leaves, learning_rate
        self.random_state = random_state

    def _fit(self, rows: Rows, context: Context) -> None:
        training = lightgbm.Dataset(rows.values, rows.classes, weight=rows.weights)
        watched = [training]
        if validation := self._validation(context):
            watched.append(training.create_valid(validation.values, validation.classes, validation.weights))
        losses: dict[str, dict[str, list[Any]]] = {}
        self.booster_ = lightgbm.train(
            self._settings(rows, context),
            training,
            valid_sets=watched,
            callbacks=[lightgbm.record_evaluation(losses)],
        )
        series = [next(iter(each.values())) for each in losses.values()]
        self.rounds_ = [
            Round(number, *map(float, each)) for number, each in enumerate(zip(*series, strict=True), 1)
        ]

    def _settings(self, rows: Rows, context: Context) -> dict[str, object]:
        layout, classes = context.layout, len(self.classes_)
        settings = dict((window_recipe if layout.table == WINDOWS else flow_recipe).BOOSTED_SETTINGS)
        chosen = {
            "num_iterations": self.trees,
            "num_leaves": self.leaves,
            "learning_rate": self.learning_rate,
        }
        settings |= {name: value for name, value in chosen.items() if value is not None}
        if self.leaves:
            settings["max_depth"] = -1
        settings |= (
            {"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": classes}
        )
        if layout.trends and classes == 2:
            settings["monotone_constraints"] = list(layout.trends)
        threads = context.threads if len(rows.values) >= _ROWS_FOR_THREADS else 1
        return settings | _REPRODUCIBLE | {"seed": self.random_state, "num_threads": threads}

    def _probabilities(self, prepared: Values) -> Probabilities:
        answer = np.asarray(self.booster_.predict(prepared, num_threads=1))
        return answer if answer.ndim == 2 else np.stack([1 - answer, answer], axis=1)

    def _graph(self) -> bytes:
        trees = [tree["tree_structure"] for tree in self.booster_.dump_model()["tree_info"]]
        return tree_graph(trees, self.booster_.num_feature(), len(self.classes_))
