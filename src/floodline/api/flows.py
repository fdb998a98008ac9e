"""`floodline.flows`: captures as a table of flows."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import polars as pl

from floodline.api.arguments import AnyPath, Progress, as_paths
from floodline.api.inputs import read_traffic
from floodline.measure.flow_schema import FLOW_FEATURES
from floodline.measure.flows.meter import FlowMeter, Flows
from floodline.measure.schema import ORDINARY_LABEL
from floodline.output import check_output
from floodline.tables.metered import WHOLE_NUMBERS, flow_frame, label_flows
from floodline.tables.write import write_table
from floodline.traffic.record import InputSummary

log = logging.getLogger(__name__)


def flows(
    inputs: AnyPath | Iterable[AnyPath],
    output: AnyPath,
    *,
    labels: AnyPath | None = None,
    progress: Progress | None = None,
) -> int:
    """Write the two-way flows in capture files or folders, as CSV or Parquet. Returns their number.

    `labels` is a CSV file of `target,start,end,vector`, and adds a `label` column.
    Raises `InputError`, and writes nothing, for input that cannot be used.
    """
    paths = as_paths(inputs)
    check_output(Path(output), [*paths, *([Path(labels)] if labels else [])])
    attacks = None
    if labels:
        from floodline.api.windows import read_attacks

        attacks = read_attacks(Path(labels))
    summary, has_attack_rows = InputSummary(), False

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal has_attack_rows
        for ended in _metered(paths, summary, progress):
            frame = flow_frame(ended, list(FLOW_FEATURES)).cast(dict.fromkeys(WHOLE_NUMBERS, pl.Int64))
            if attacks is not None:
                verdicts = label_flows(frame, ended.keys, attacks)
                has_attack_rows |= (verdicts != ORDINARY_LABEL).any()
                frame = frame.with_columns(verdicts)
            yield frame

    rows = write_table(frames(), Path(output))
    for notice in summary.notices:
        log.warning(notice)
    if attacks and not has_attack_rows:
        log.warning("%s: no flow matches these attacks; check their targets, vectors and time zone", labels)
    return rows


def flow_frames(
    paths: Sequence[Path],
    summary: InputSummary,
    columns: Sequence[str] | None = None,
    progress: Progress | None = None,
) -> Iterator[pl.DataFrame]:
    """The key columns, then the features in `columns` or all of them, as Float64. Yields at least once."""
    for ended in _metered(paths, summary, progress):
        yield flow_frame(ended, list(FLOW_FEATURES) if columns is None else columns)


def _metered(paths: Sequence[Path], summary: InputSummary, progress: Progress | None) -> Iterator[Flows]:
    meter = FlowMeter()
    for batch in read_traffic(paths, summary, progress=progress):
        yield from meter.feed(batch)
    yield from meter.finish()
    if meter.evicted:
        summary.notices.append(
            f"{meter.evicted:,} of the flows ended early, to make room in the table of {meter.capacity:,}; "
            "any later packets of theirs are flows of their own"
        )
