"""The judge: says how likely each screened window is to be part of an attack."""

from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from floodline.errors import InputError
from floodline.measure.meter import Meter, Tick
from floodline.measure.schema import FEATURE_NAMES, FEATURE_VERSION
from floodline.model.file import load_model

SHIPPED_JUDGE = Path(__file__).with_name("judge.floodline")


class Judge(Protocol):
    threshold: float

    def __call__(self, meter: Meter, tick: Tick) -> NDArray[np.floating]: ...


class ModelJudge:
    def __init__(self, path: Path | None = None) -> None:
        self._model = load_model(path or SHIPPED_JUDGE)
        manifest = self._model.manifest
        if manifest.feature_version != FEATURE_VERSION:
            raise InputError(
                f"{path}: trained on version {manifest.feature_version} of the window features, "
                f"but this Floodline measures version {FEATURE_VERSION}; train it again"
            )
        if foreign := [column for column in manifest.columns if column not in FEATURE_NAMES]:
            raise InputError(f"{path}: needs the column {foreign[0]!r}, which windows do not have")
        self._columns = np.array([FEATURE_NAMES.index(column) for column in manifest.columns])
        self.threshold = manifest.threshold

    def __call__(self, meter: Meter, tick: Tick) -> NDArray[np.floating]:
        return self._model.predict(tick.features.take(self._columns, axis=1))
