"""Writing the window table, which judges are trained on."""

import logging
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from floodline.detection.vectors import check_vector
from floodline.measure.meter import Meter
from floodline.measure.schema import ORDINARY_LABEL
from floodline.offline.inputs import Traffic
from floodline.offline.window_labels import Labeller, WindowCollector
from floodline.read_ahead import Progress
from floodline.tables.labels import AttackLabel, read_labels
from floodline.tabular.write import check_table, write_table
from floodline.traffic.addresses import Network
from floodline.traffic.record import InputSummary

log = logging.getLogger(__name__)

_ROWS_AT_A_TIME = 50_000


def write_windows(
    traffic: Traffic, output: Path, labels: Path | None, protect: list[Network], progress: Progress | None
) -> int:
    paths = traffic.paths
    check_table(output, [*paths, labels], read_from_folders=traffic.are_logs)
    attacks = read_attacks(labels) if labels else None
    meter, summary = Meter(protect=protect, ports=traffic.ports), InputSummary()
    table = WindowCollector(meter, None if attacks is None else Labeller(attacks))

    def frames() -> Iterator[pl.DataFrame]:
        for batch in traffic.batches(summary, progress):
            table.feed(batch)
            if len(table) >= _ROWS_AT_A_TIME:
                yield table.take(paths[0].name)
        table.finish()
        yield table.take(paths[0].name)

    write_table(frames(), output)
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
