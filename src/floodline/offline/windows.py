"""`floodline.windows`: the table that judges are trained on."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from floodline.arguments import AnyPath, Progress, as_networks, as_optional_path, as_paths
from floodline.detection.vectors import check_vector
from floodline.measure.meter import Meter
from floodline.measure.schema import ORDINARY_LABEL
from floodline.offline.inputs import Traffic
from floodline.offline.window_labels import Labeller, WindowCollector
from floodline.tables.labels import AttackLabel, read_labels
from floodline.tabular.write import check_table, write_table
from floodline.traffic.addresses import Network
from floodline.traffic.record import InputSummary

log = logging.getLogger(__name__)

_ROWS_AT_A_TIME = 50_000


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
    """Write every window that passes the screen, as CSV or Parquet. Returns their number.

    `labels` is a CSV file of `target,start,end,vector`. The inputs are one scene, named after the first.
    """
    paths = as_paths(inputs)
    traffic = Traffic(paths, exports=exports, sampling=sampling)
    check_table(Path(output), [*paths, as_optional_path(labels)], read_from_folders=traffic.are_logs)
    attacks = read_attacks(Path(labels)) if labels else None
    meter, summary = Meter(protect=as_networks(protect), ports=traffic.ports), InputSummary()
    table = WindowCollector(meter, None if attacks is None else Labeller(attacks))

    def frames() -> Iterator[pl.DataFrame]:
        for batch in traffic.batches(summary, progress):
            table.feed(batch)
            if len(table) >= _ROWS_AT_A_TIME:
                yield table.take(paths[0].name)
        table.finish()
        yield table.take(paths[0].name)

    write_table(frames(), Path(output))
    for notice in summary.notices:
        log.warning(notice)
    if attacks and not table.attack_rows:
        log.warning("%s: no window matches these attacks; check their targets, vectors and time zone", labels)
    return table.rows


def read_attacks(path: Path) -> list[AttackLabel]:
    attacks = [label for label in read_labels(path) if label.vector != ORDINARY_LABEL]
    for label in attacks:
        check_vector(label.vector, f"{path}: ")
    return attacks
