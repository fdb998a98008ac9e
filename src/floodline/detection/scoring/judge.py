"""The judge: says how likely each screened window is to be part of an attack."""

from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from floodline.errors import InputError
from floodline.measure.meter import Meter, Tick
from floodline.measure.schema import FEATURE_NAMES, FEATURE_VERSION, SEQUENCE_GAP_SECONDS
from floodline.measure.state import LANES, TICKS_A_SECOND
from floodline.model.file import load_model

if TYPE_CHECKING:
    from floodline.detection.scoring.flow_judge import FlowJudge

Judges: TypeAlias = "tuple[ModelJudge, FlowJudge | None]"

SHIPPED_JUDGE = Path(__file__).parents[1] / "judge.floodline"


class Judge(Protocol):
    threshold: float

    def __call__(self, meter: Meter, tick: Tick) -> NDArray[np.floating]: ...


class ModelJudge:
    def __init__(self, path: Path | None = None) -> None:
        self.model = load_model(path or SHIPPED_JUDGE)
        manifest = self.model.manifest
        if manifest.feature_version > FEATURE_VERSION:
            raise InputError(
                f"{path}: trained on version {manifest.feature_version} of the window features, "
                f"but this Floodline measures version {FEATURE_VERSION}; train it again"
            )
        if foreign := [column for column in manifest.columns if column not in FEATURE_NAMES]:
            raise InputError(f"{path}: needs the column {foreign[0]!r}, which windows do not have")
        self._columns = np.array([FEATURE_NAMES.index(column) for column in manifest.columns])
        self.threshold = manifest.threshold
        length = manifest.sequence_length
        self._histories = _Histories(length, len(self._columns)) if length > 1 else None

    def __call__(self, meter: Meter, tick: Tick) -> NDArray[np.floating]:
        rows = tick.features.take(self._columns, axis=1)
        values = self._histories.extend(meter, tick, rows) if self._histories else rows
        return self.model.predict(values, lambda row: meter.target(tick.windows["lane"][row]))


def judges_for(path: Path | None, *, has_every_packet: bool) -> Judges:
    """A user's model of windows replaces the shipped judge, and one of flows joins it."""
    if path is None or (model := load_model(path)).manifest.table != "flows":
        return ModelJudge(path), None
    if not has_every_packet:
        raise InputError(
            f"{path}: a flow model needs every packet of a flow, so it cannot judge sampled traffic, "
            "flow exports or logs"
        )
    from floodline.detection.scoring.flow_judge import FlowJudge

    return ModelJudge(), FlowJudge(model)


class _Histories:
    """Each lane's latest windows, oldest first, as the window table would chain them."""

    def __init__(self, length: int, columns: int) -> None:
        self._windows = np.zeros((LANES, length, columns), np.float32)
        self._born, self._judged = np.full((2, LANES), -1)

    def extend(self, meter: Meter, tick: Tick, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        lanes = tick.windows["lane"]
        born, earlier = meter.lanes["born_tick"][lanes], self._windows[lanes, 1:]
        pause = tick.number - self._judged[lanes]
        earlier[(born != self._born[lanes]) | (pause > SEQUENCE_GAP_SECONDS * TICKS_A_SECOND)] = np.nan
        self._windows[lanes] = sequences = np.concatenate([earlier, rows[:, None]], axis=1)
        self._born[lanes], self._judged[lanes] = born, tick.number
        return sequences
