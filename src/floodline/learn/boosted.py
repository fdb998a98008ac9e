"""The `boosted` method: LightGBM trees that are small, quick to run and hard to fit to one network."""

from dataclasses import dataclass

import lightgbm
import numpy as np
from numpy.typing import NDArray

from floodline.learn.recipe import BOOSTED_SETTINGS
from floodline.learn.tree_graph import tree_graph

# Folds run side by side instead: OpenMP threads stall each other on a busy machine.
_REPRODUCIBLE = {"deterministic": True, "force_col_wise": True, "num_threads": 1}


@dataclass(frozen=True, slots=True)
class BoostedTrees:
    booster: lightgbm.Booster

    def predict(self, values: NDArray[np.float32]) -> NDArray[np.float64]:
        return np.asarray(self.booster.predict(values, num_threads=1))

    def graph(self) -> bytes:
        trees = [tree["tree_structure"] for tree in self.booster.dump_model()["tree_info"]]
        return tree_graph(trees, self.booster.num_feature())


def fit(
    values: NDArray[np.float32],
    attack: NDArray[np.bool_],
    *,
    weights: NDArray[np.float64],
    trends: list[int],
    seed: int,
) -> BoostedTrees:
    settings = {"objective": "binary", "monotone_constraints": trends, "seed": seed, "verbosity": -1}
    rows = lightgbm.Dataset(values, attack, weight=weights)
    return BoostedTrees(lightgbm.train(BOOSTED_SETTINGS | _REPRODUCIBLE | settings, rows))
