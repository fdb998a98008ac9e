"""What the paper's methods share: the schedule, the grid search, and the preparation of numbers."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import ClassVar, Literal

import numpy as np

from floodline.errors import InputError
from floodline.learn.data.examples import WINDOWS
from floodline.learn.methods.estimator import Context, MethodFailedError, TrainingRows, settings
from floodline.learn.methods.networks.loop import Schedule
from floodline.learn.methods.networks.method import NetworkMethod
from floodline.learn.methods.stages import bounds_on_scaled, fill_with_medians, marks_of_known, z_scores
from floodline.learn.papers.attention import stages
from floodline.model.preparation import Step, Values, prepare

PAPER_SCHEDULE = {"epochs": 100, "batch_size": 64, "learning_rate": 0.001, "decays": False, "max_rows": None}

_FLAT_EPOCHS_TO_HALVE_THE_RATE = 3
_LONGEST_GRADIENT = 1.0


@settings
class ScheduledMethod(NetworkMethod):
    default_search: ClassVar[str] = "grid"

    decays: bool = True  # the rate also falls to nothing over the second half of the epochs
    dropout: float = 0.1
    max_correlation: float = 0.95  # 1 prunes only constant columns

    def _limits(self) -> dict[str, tuple[float, float]]:
        """The least and the most of each setting that is a number."""
        return {
            "epochs": (1, inf),
            "batch_size": (1, inf),
            "learning_rate": (1e-9, 10),
            "patience": (1, inf),
            "dropout": (0, 0.95),
            "max_correlation": (0, 1),
        }

    def _fit(self, rows: TrainingRows, context: Context) -> None:
        for name, (least, most) in self._limits().items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                allowed = f"at least {least:g}" if most == inf else f"from {least:g} to {most:g}"
                raise InputError(f"the setting {name} must be {allowed}, not {value}")
        super()._fit(rows, context)

    def _schedule(self) -> Schedule:
        return replace(
            super()._schedule(),
            plateau=_FLAT_EPOCHS_TO_HALVE_THE_RATE,
            clip=_LONGEST_GRADIENT,
            decays=self.decays,
        )

    def _names(self, context: Context) -> list[str]:
        """Of the columns that `_prepare` is given, where each word of a text column has its own."""
        names = list(context.layout.columns or ["value"] * self.n_features_in_)
        for step in self.preparation_:
            words = [
                names[place] for place, codes in zip(step.columns, step.numbers, strict=True) for _ in codes
            ]
            names = [name for place, name in enumerate(names) if place not in step.columns] + words
        return names

    def _uncorrelated(self, values: Values) -> list[int]:
        kept = stages.uncorrelated(prepare([fill_with_medians(values)], values), self.max_correlation)
        if not kept:
            raise MethodFailedError("correlation pruning leaves no column: each holds one value")
        return kept


@settings
class NumericMethod(ScheduledMethod):
    reads_every_step: ClassVar[bool] = False  # else a sequence reaches it through the composite features
    default_trials: ClassVar[int] = 2
    paper_settings: ClassVar[Mapping[str, object]] = PAPER_SCHEDULE

    max_rows: int | None = 30_000
    epochs: int = 15
    learning_rate: float = 0.01
    adaptive_window: bool = True
    outliers: Literal["clip", "drop", "keep"] = "clip"  # training values beyond three sigmas
    scale_by_shape: bool = True  # else z-scores

    def _prepare(self, rows: TrainingRows, context: Context) -> TrainingRows:
        if self.adaptive_window:
            rows = self._with_composite_features(rows, context)
        if rows.values.ndim > 2 and not self.reads_every_step:
            rows = self._prepare_with(Step("latest", ()), rows)
        if context.layout.table == WINDOWS:  # there, that a value is unknown is evidence
            rows = self._prepare_with(marks_of_known(np.flatnonzero(np.isnan(rows.latest).any(axis=0))), rows)
        rows = self._prepare_with(Step("select", tuple(self._uncorrelated(rows.latest))), rows)
        rows = self._without_outliers(self._prepare_with(fill_with_medians(rows.latest), rows))
        for step in stages.scaling_by_shape(rows.latest) if self.scale_by_shape else [z_scores(rows.latest)]:
            rows = self._prepare_with(step, rows)
        return self._prepare_with(bounds_on_scaled(rows.latest), rows)

    def _with_composite_features(self, rows: TrainingRows, context: Context) -> TrainingRows:
        if rows.present is None:
            lack = "sequences, and these rows stand alone"
        elif step := stages.packet_window(self._names(context)):
            return self._prepare_with(step, rows)
        else:
            lack = "the columns pps and either packets or fwd_packets"
        self.notes_.append(f"The adaptive window and its composite features were skipped: they need {lack}.")
        return rows

    def _without_outliers(self, rows: TrainingRows) -> TrainingRows:
        match self.outliers:
            case "keep":
                return rows
            case "clip":
                return self._prepare_with(stages.three_sigmas(rows.latest), rows)
            case "drop":
                clipped = prepare([stages.three_sigmas(rows.latest)], rows.latest)
                kept = rows[(clipped == rows.latest).all(axis=1)]
                if len(np.unique(kept.classes)) < 2:
                    raise MethodFailedError(
                        "dropping outliers leaves under two classes; set outliers to clip"
                    )
                self.notes_.append(
                    f"{len(rows) - len(kept):,} of {len(rows):,} training rows were dropped as outliers."
                )
                return kept
        raise InputError(f"the setting outliers must be clip, drop or keep, not {self.outliers!r}")
