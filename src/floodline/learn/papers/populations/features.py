"""The stages that all of paper C's methods put before their model."""

from typing import ClassVar, Literal, get_args

import numpy as np

from floodline.learn.data.examples import WINDOWS
from floodline.learn.methods.estimator import Context, TrainingRows, settings
from floodline.learn.methods.stages import correlations, step_of, z_scores
from floodline.learn.papers.common import CleaningMethod, lane_kinds, require, require_choice
from floodline.learn.papers.populations.columns import main_population_scores, population_columns
from floodline.learn.papers.populations.selection import (
    best_by_chi_squared,
    correlation_groups,
    representative,
)
from floodline.learn.spaces import Space
from floodline.model.preparation import Values

FeatureSet = Literal["unscaled", "z-scored", "main-population", "chi-squared"]
FEATURE_SETS = get_args(FeatureSet)

_BY_CHI_SQUARED = 12
_RARELY = 0.001  # of the rows: a column that is unknown more often means something by it


@settings
class PopulationMethod(CleaningMethod):
    space: ClassVar[Space] = {"feature_set": FEATURE_SETS, "correlation": (0.75, 0.85, 0.95)}
    default_search: ClassVar[str] = "grid"

    feature_set: FeatureSet = "z-scored"
    correlation: float = 0.95
    keeps_ungrouped: bool | None = None  # None keeps them on window tables only
    populations: int = 64  # the most population columns
    drops_faulty: bool = True  # training rows with an unknown value where nearly all rows have one

    def _prepare(self, rows: TrainingRows, context: Context) -> TrainingRows:
        require_choice("feature_set", self.feature_set, FEATURE_SETS)
        require(
            {
                "correlation must be above 0 and at most 1": 0 < self.correlation <= 1,
                "populations must be at least 0": self.populations >= 0,
            }
        )
        count, is_scaled = rows.values.shape[-1], self.feature_set != "unscaled"
        rows = self._clean(_without_faulty(rows) if self.drops_faulty else rows, compress=is_scaled)
        features = rows.latest[:, :count]
        self.features_ = self._choose(features, rows, context)
        if self.populations:
            rows = self._prepare_with(population_columns(features, rows.classes, self.populations), rows)
        added = range(count, rows.values.shape[-1])
        rows = self._prepare_with(step_of("select", [*self.features_, *added]), rows)
        if not is_scaled:
            return rows
        scores = main_population_scores if self.feature_set == "main-population" else z_scores
        return self._scale(scores(rows.latest), rows)

    def _choose(self, features: Values, rows: TrainingRows, context: Context) -> list[int]:
        is_windows = context.layout.table == WINDOWS
        if self.feature_set == "chi-squared":
            chosen = best_by_chi_squared(features, rows.classes, _BY_CHI_SQUARED).tolist()
        else:
            strengths = np.abs(correlations(features))
            groups = correlation_groups(strengths, self.correlation)
            if not (is_windows if self.keeps_ungrouped is None else self.keeps_ungrouped):
                groups = self._of_several(groups)
            chosen = [representative(group, strengths) for group in groups]
        return sorted({*chosen, *lane_kinds(context.layout)})

    def _of_several(self, groups: list[list[int]]) -> list[list[int]]:
        if several := [group for group in groups if len(group) > 1]:
            return several
        self.notes_.append(
            f"Correlation groups: no two features correlate above {self.correlation}, so all are kept."
        )
        return groups


def _without_faulty(rows: TrainingRows) -> TrainingRows:
    unknown = np.isnan(rows.latest)
    is_faulty = unknown[:, unknown.mean(axis=0) <= _RARELY].any(axis=1)
    is_faulty &= np.isin(rows.classes, rows.classes[~is_faulty])  # no class is lost
    return rows[~is_faulty] if is_faulty.any() else rows
