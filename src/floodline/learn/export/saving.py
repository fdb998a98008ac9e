"""From the result of an experiment to a model file."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from floodline.learn.data.examples import spread_over
from floodline.model.file import save_model
from floodline.model.manifest import Labelling, Manifest, Scores, TrainingFile

if TYPE_CHECKING:
    from floodline.learn.evaluation.experiment import Result

_CHECKED_ROWS = 2000


def save(result: "Result", path: Path, files: Iterable[Path], labelling: Labelling) -> Manifest:
    outcome, fit, task = result.outcome, result.fit, result.fit.task
    layout, scored = task.examples.layout, outcome.assessment
    graph, wording = result.predictor.graph, result.predictor.wording
    manifest = Manifest(
        method=outcome.method,
        seed=task.seed,
        settings={name: str(value) for name, value in outcome.settings.items()},
        table=layout.table,
        family=layout.family,
        feature_version=layout.feature_version,
        columns=layout.columns,
        texts=tuple(layout.columns[place] for place in layout.texts),
        usual=task.examples.usual(fit.train),
        sequence_length=task.steps_for(fit.method),
        preparation=result.predictor.preparation,
        text=wording.text if wording else None,
        labelling=labelling,
        classes=tuple(task.classes[place] for place in fit.method.classes_),
        threshold=fit.threshold,
        training_data=tuple(map(source_of, files)),
        scores=Scores(scored.validation, scored.metrics, scored.by_label) if scored else None,
    )
    rows = fit.inputs(spread_over(fit.train, _CHECKED_ROWS))
    save_model(path, manifest, graph, rows=rows, expected=fit.method.predict_proba(rows), wording=wording)
    return manifest


def source_of(path: Path) -> TrainingFile:
    with path.open("rb") as file:
        return TrainingFile(path.name, hashlib.file_digest(file, "sha256").hexdigest())
