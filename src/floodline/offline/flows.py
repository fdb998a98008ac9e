"""Writing captures as a table of flows."""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import polars as pl

from floodline.measure.flow_schema import FLOW_FEATURES
from floodline.measure.flows.meter import EndedFlows, FlowMeter
from floodline.measure.schema import LABEL_COLUMN, ORDINARY_LABEL
from floodline.offline.inputs import read_traffic
from floodline.offline.spreading import from_captures
from floodline.read_ahead import Progress, read_ahead
from floodline.tables.labels import AttackLabel
from floodline.tables.metered import WHOLE_NUMBERS, flow_frame, label_flows
from floodline.tabular.write import check_table, write_table
from floodline.traffic.record import InputSummary

log = logging.getLogger(__name__)


def write_flows(
    paths: list[Path],
    output: Path,
    labels: Path | None,
    per_file: bool,
    cluster: str | None,
    progress: Progress | None,
) -> int:
    check_table(output, [*paths, labels], read_from_folders=False)
    attacks = None
    if labels:
        from floodline.offline.windows import read_attacks

        attacks = read_attacks(labels)
    notices: list[str] = []
    work, has_attack_rows = partial(_table, attacks), False
    made = from_captures(work, paths, notices, per_file=per_file, cluster=cluster, progress=progress)

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal has_attack_rows
        for frame in made:
            if attacks:
                has_attack_rows |= (frame[LABEL_COLUMN] != ORDINARY_LABEL).any()
            yield frame

    with closing(made):
        rows = write_table(frames(), output)
    for notice in notices:
        log.warning(notice)
    if attacks and not has_attack_rows:
        log.warning("%s: no flow matches these attacks; check their targets, vectors and time zone", labels)
    return rows


def _table(
    attacks: Sequence[AttackLabel] | None,
    paths: Sequence[Path],
    notices: list[str],
    progress: Progress | None,
) -> Iterator[pl.DataFrame]:
    whole_numbers = pl.col(WHOLE_NUMBERS).cast(pl.Int64, wrap_numerical=True)  # they fit, so none is checked
    for ended in read_ahead(_metered(paths, InputSummary(notices=notices), progress)):
        frame = flow_frame(ended, list(FLOW_FEATURES)).with_columns(whole_numbers)
        yield frame if attacks is None else frame.with_columns(label_flows(frame, ended.keys, attacks))


def flow_frames(
    paths: Sequence[Path],
    summary: InputSummary,
    columns: Sequence[str] | None = None,
    progress: Progress | None = None,
) -> Iterator[pl.DataFrame]:
    """The key columns, then the features in `columns` or all of them, as Float64. Yields at least once."""
    for ended in read_ahead(_metered(paths, summary, progress)):
        yield flow_frame(ended, list(FLOW_FEATURES) if columns is None else columns)


def _metered(
    paths: Sequence[Path], summary: InputSummary, progress: Progress | None
) -> Generator[EndedFlows, None, None]:
    meter = FlowMeter()
    for batch in read_traffic(paths, summary, progress=progress):
        yield from meter.feed(batch)
    yield from meter.finish()
    if meter.evicted:
        summary.notices.append(
            f"{meter.evicted:,} of the flows ended early, to make room in the table of {meter.capacity:,}; "
            "any later packets of theirs are flows of their own"
        )
