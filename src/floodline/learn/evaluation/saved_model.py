"""`floodline.evaluate`: a saved model's scores on labelled tables."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from floodline.arguments import AnyPath, as_paths, as_words
from floodline.errors import InputError
from floodline.learn.data.examples import WINDOWS, Examples, Indexes, Layout, spread_over
from floodline.learn.data.flow_sequences import gather_sequences
from floodline.learn.data.gathering import (
    LABEL,
    flow_data,
    gather_windows,
    labelled_batches,
    numbered_labels,
    values_of,
)
from floodline.learn.data.opening import flow_table_for, in_batches, window_table_for
from floodline.learn.evaluation.attribution import PROBED_ROWS, importance, rows_a_second
from floodline.learn.evaluation.scores import Verdicts, assess
from floodline.learn.export.saving import source_of
from floodline.learn.results import Data, Evaluation
from floodline.model.file import Model, load_model
from floodline.model.predictor import attack_probability, predicted_classes
from floodline.model.preparation import Values
from floodline.tables.flow_table import FlowTable
from floodline.tabular.files import table_files
from floodline.views.learning.reports import check_report, write_report

_SAMPLED_ROWS = 16 * PROBED_ROWS


def evaluate(
    model: AnyPath,
    tables: AnyPath | Iterable[AnyPath],
    *,
    label: str | None = None,
    benign: str | Sequence[str] = (),
    dos_only: bool | None = None,
    report: AnyPath | None = None,
) -> Evaluation:
    """Score a model on every labelled row of the tables. Labels are read as they were in training."""
    loaded, paths = load_model(model), as_paths(tables)
    check_report(report, [loaded.path, *table_files(paths)])
    manifest, tally, labelling = loaded.manifest, _Tally(loaded), loaded.manifest.labelling
    if manifest.table == WINDOWS:
        examples, data = gather_windows(window_table_for(loaded, paths), np.random.default_rng(0))
        labels, label_names, groups = tally.add_examples(examples), examples.label_names, examples.groups
    else:
        table = flow_table_for(
            loaded, paths, label=label or labelling.column, benign=as_words(benign) or labelling.benign
        )
        if not table.has(LABEL):
            raise InputError(
                f"{table.files[0]}: no label column was found; name it with --label, or use `score`"
            )
        labels, label_names, data = tally.add_flows(
            table, labelling.dos_only if dos_only is None else dos_only
        )
        groups = None
    if not data.rows:
        raise InputError(f"{data.files[0]}: no row has a label")
    verdicts = Verdicts(labels, np.concatenate(tally.classes), np.concatenate(tally.probabilities), groups)
    sample = np.concatenate(tally.samples)
    rate = rows_a_second(loaded.probabilities, sample)
    assessment = replace(
        assess(verdicts, label_names, manifest.classes, "every labelled row of the tables", rate),
        importance=importance(loaded.probabilities, sample, manifest.columns, rate),
    )
    return write_report(
        Evaluation(loaded.path, manifest, data, assessment, tuple(_warnings(loaded, data))), report
    )


class _Tally:
    """The verdicts so far, and an even sample of the rows."""

    def __init__(self, model: Model) -> None:
        self._model, self._one_in = model, 1
        self.classes: list[np.typing.NDArray[np.int16]] = []
        self.probabilities: list[np.typing.NDArray[np.floating]] = []
        self.samples: list[Values] = []

    def add_examples(self, examples: Examples) -> Indexes:
        for rows in in_batches(len(examples)):
            self._add(examples.inputs(rows, self._model.manifest.sequence_length))
        return examples.labels

    def add_flows(self, table: FlowTable, dos_only: bool) -> tuple[Indexes, tuple[str, ...], Data]:
        columns = self._model.manifest.columns
        if self._model.manifest.sequence_length > 1:
            examples, data = gather_sequences(
                table, Layout(columns=columns), dos_only=dos_only, distinct=False
            )
            return self.add_examples(examples), examples.label_names, data
        left_out, names = Counter[str](), [pl.Series([], dtype=pl.Categorical)]
        for batch in labelled_batches(table, columns, left_out, dos_only=dos_only):
            self._add(values_of(batch, columns))
            names.append(batch[LABEL].cast(pl.Categorical))
        labels, label_names = numbered_labels(pl.concat(names))
        return labels, label_names, flow_data([table], columns, labels, label_names, left_out)

    def _add(self, values: Values) -> None:
        probabilities = self._model.probabilities(values)
        self.classes.append(predicted_classes(probabilities, self._model.manifest.threshold))
        self.probabilities.append(attack_probability(probabilities))
        self.samples.append(values[spread_over(np.arange(len(values)), -(-len(values) // self._one_in))])
        while sum(map(len, self.samples)) > _SAMPLED_ROWS:
            self.samples, self._one_in = [np.concatenate(self.samples)[::2]], 2 * self._one_in


def _warnings(model: Model, data: Data) -> Iterator[str]:
    trained_on = {source.sha256 for source in model.manifest.training_data}
    if seen := [file.name for file in data.files if source_of(file).sha256 in trained_on]:
        yield f"The model was trained on {', '.join(seen[:3])}, so these scores flatter it."
    if len(data.labels) == 1 or "benign" not in data.labels:
        yield "The rows are of one class, so some metrics are not defined."
