"""`floodline.score`: a saved model's verdict on each row of a table, or on each flow of a capture."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from time import perf_counter

import numpy as np
import polars as pl

from floodline.api.applying import flow_table_for
from floodline.api.arguments import AnyPath, Progress, as_paths
from floodline.errors import InputError
from floodline.learn.examples import WINDOWS
from floodline.learn.gathering import values_of
from floodline.learn.influence import blame
from floodline.learn.results import Scoring
from floodline.measure.flow_schema import FLOW_KEY_COLUMNS
from floodline.model.file import Model, load_model
from floodline.model.predictor import attack_probability, predicted_classes
from floodline.model.preparation import Values
from floodline.output import check_output
from floodline.tables.files import is_table, table_files
from floodline.tables.write import write_table

_REASONS = 3
_LEAST_BLAME = 0.01  # in log-odds


def score(
    model: AnyPath,
    inputs: AnyPath | Iterable[AnyPath],
    output: AnyPath,
    *,
    why: bool = False,
    progress: Progress | None = None,
) -> Scoring:
    """Write `attack`, `probability` and `predicted_label` for each input row, in order, as CSV or Parquet.

    A capture's rows are its flows, and come with their addresses, ports and times. `why` adds a column
    that names, for each flagged row, the values that did most to get it flagged.
    """
    start, loaded, paths = perf_counter(), load_model(model), as_paths(inputs)
    are_tables = {is_table(path) for path in paths}
    if len(are_tables) > 1:
        raise InputError("give either tables or captures, not both")
    check_output(Path(output), [loaded.path, *(table_files(paths) if True in are_tables else paths)])
    notes: list[str] = []
    attacks = 0

    def verdicts() -> Iterator[pl.DataFrame]:
        nonlocal attacks
        batches = (
            _table_rows(loaded, paths, notes)
            if True in are_tables
            else _flows(loaded, paths, notes, progress)
        )
        empty = True
        for batch in batches:
            frame, empty = _verdicts(loaded, batch, why), False
            attacks += int(frame["attack"].sum())
            yield frame
        if empty:
            yield _verdicts(
                loaded, pl.DataFrame(schema=dict.fromkeys(loaded.manifest.columns, pl.Float32)), why
            )

    rows = write_table(verdicts(), output)
    return Scoring(Path(output), rows, attacks, perf_counter() - start, tuple(notes))


def _table_rows(model: Model, paths: Sequence[Path], notes: list[str]) -> Iterator[pl.DataFrame]:
    if model.manifest.table == WINDOWS:
        raise InputError(f"{model.path}: a model of windows is run with `detect --model`")
    table = flow_table_for(model, paths)
    yield from table.batches(model.manifest.columns)
    notes += [f"{fault}: {count:,}" for fault, count in table.faults.items() if count]


def _flows(
    model: Model, paths: Sequence[Path], notes: list[str], progress: Progress | None
) -> Iterator[pl.DataFrame]:
    from floodline.api.flows import flow_frames
    from floodline.detection.flow_judge import check_measurable
    from floodline.traffic.record import InputSummary

    check_measurable(model)
    columns = list(dict.fromkeys([*FLOW_KEY_COLUMNS, "protocol", *model.manifest.columns]))
    yield from flow_frames(paths, InputSummary(notices=notes), columns, progress)


def _verdicts(model: Model, batch: pl.DataFrame, why: bool) -> pl.DataFrame:
    manifest = model.manifest
    values = values_of(batch, manifest.columns)
    probabilities = model.probabilities(values)
    classes = predicted_classes(probabilities, manifest.threshold)
    columns = [
        pl.Series("attack", np.minimum(classes, 1), pl.Int8),
        pl.Series("probability", attack_probability(probabilities)),
        pl.Series("predicted_label", manifest.classes).gather(classes),
    ]
    if why:
        flagged = np.flatnonzero(classes)
        reasons = _reasons(model, batch[flagged], values[flagged])
        columns.append(
            pl.repeat(None, batch.height, dtype=pl.String, eager=True).scatter(flagged, reasons).alias("why")
        )
    is_capture = set(FLOW_KEY_COLUMNS) <= set(batch.columns)
    return pl.DataFrame([*(batch.select(*FLOW_KEY_COLUMNS, "protocol") if is_capture else ()), *columns])


def _reasons(model: Model, rows: pl.DataFrame, values: Values) -> list[str]:
    names, usual = model.manifest.columns, model.manifest.usual
    blames = blame(model.probabilities, values, usual)
    worst = np.argsort(-blames, axis=1, kind="stable")[:, :_REASONS].tolist()

    def reason(value: str | float | None, place: int) -> str:
        if isinstance(value, str):
            return f"{names[place]} is {value}"
        return f"{names[place]} is {_number(value)} (usually {_number(usual[place])})"

    return [
        "; ".join(reason(row[place], place) for place in places if weights[place] >= _LEAST_BLAME)
        or "no one value decides"
        for row, places, weights in zip(rows.select(names).iter_rows(), worst, blames, strict=True)
    ]


def _number(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.6g}"
