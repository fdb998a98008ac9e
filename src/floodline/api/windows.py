"""`floodline.windows`: the table that judges are trained on."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from floodline.api.arguments import AnyPath, Progress, as_networks, as_optional_path, as_paths
from floodline.api.inputs import Traffic
from floodline.detection.detector import Detector
from floodline.detection.judge import ModelJudge
from floodline.measure.meter import Meter, Tick
from floodline.measure.schema import ORDINARY_LABEL
from floodline.tables.labels import Label, read_labels
from floodline.tables.window_labels import WindowTable, check_vector, label_windows
from floodline.tables.write import check_table, write_table
from floodline.traffic.addresses import Network
from floodline.traffic.record import InputSummary

log = logging.getLogger(__name__)

_ROWS_AT_A_TIME = 50_000


class Recorder:
    """A judge that keeps what it is shown. The labels, or else the shipped judge, give its verdicts."""

    def __init__(self, labels: Sequence[Label] | None) -> None:
        self.table, self.rows, self.attack_rows = WindowTable(), 0, 0
        self._labels = labels or ()
        self._model = ModelJudge() if labels is None else None
        self.threshold = self._model.threshold if self._model else 0.5

    def __call__(self, meter: Meter, tick: Tick) -> NDArray[np.floating]:
        self.rows += len(tick.windows)
        if self._model:
            self.table.add(meter, tick, [None] * len(tick.windows))
            return self._model(meter, tick)
        labels = label_windows(meter, tick, self._labels)
        self.table.add(meter, tick, labels)
        verdicts = np.array([label not in (None, ORDINARY_LABEL) for label in labels], float)
        self.attack_rows += int(verdicts.sum())
        return verdicts


def windows(
    inputs: AnyPath | Iterable[AnyPath],
    output: AnyPath,
    *,
    labels: AnyPath | None = None,
    protect: str | Network | Iterable[str | Network] = (),
    exports: bool = False,
    sampling: int = 1,
    progress: Progress | None = None,
) -> int:
    """Write every window that `detect` would put to its judge, as CSV or Parquet. Returns their number.

    `labels` is a CSV file of `target,start,end,vector`. The inputs are one scene, named after the first.
    """
    paths = as_paths(inputs)
    traffic = Traffic(paths, exports=exports, sampling=sampling)
    check_table(Path(output), [*paths, as_optional_path(labels)], read_from_folders=traffic.are_logs)
    attacks = read_attacks(Path(labels)) if labels else None
    recorder, summary = Recorder(attacks), InputSummary()
    detector = Detector(recorder, protect=as_networks(protect))

    def frames() -> Iterator[pl.DataFrame]:
        for batch in traffic.batches(summary, progress):
            detector.feed(batch)
            if len(recorder.table) >= _ROWS_AT_A_TIME:
                yield recorder.table.take(paths[0].name)
        detector.finish()
        yield recorder.table.take(paths[0].name)

    write_table(frames(), Path(output))
    for notice in summary.notices:
        log.warning(notice)
    if attacks and not recorder.attack_rows:
        log.warning("%s: no window matches these attacks; check their targets, vectors and time zone", labels)
    return recorder.rows


def read_attacks(path: Path) -> list[Label]:
    attacks = [label for label in read_labels(path) if label.vector != ORDINARY_LABEL]
    for label in attacks:
        check_vector(label.vector, f"{path}: ")
    return attacks
