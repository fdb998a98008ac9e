"""The result of training, for the terminal and as JSON."""

from dataclasses import asdict

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from floodline.learn.results import Training
from floodline.model.manifest import Scores
from floodline.views.text import printable


def training_json(training: Training) -> dict[str, object]:
    manifest = training.manifest
    no_scores: dict[str, object] = {"validation": None, "metrics": None, "by_label": {}}
    return {
        "model": str(training.model),
        "method": manifest.method,
        "seed": manifest.seed,
        "threshold": manifest.threshold,
        "input": {"rows": training.rows, "scenes": training.scenes, "unlabelled": training.unlabelled_rows},
        **(asdict(manifest.scores) if manifest.scores else no_scores),
        "notes": list(training.notes),
    }


def training_summary(training: Training) -> RenderableType:
    manifest = training.manifest
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim")
    facts.add_column(overflow="fold")
    facts.add_row("Model", Text(printable(f"{training.model} ({manifest.method}, seed {manifest.seed})")))
    scenes = "1 scene" if training.scenes == 1 else f"{training.scenes:,} scenes"
    facts.add_row("Trained on", f"{training.rows:,} windows of {scenes}")
    if training.unlabelled_rows:
        facts.add_row("Left out", f"{training.unlabelled_rows:,} without a label")
    facts.add_row("Threshold", f"{manifest.threshold:.3f}")
    if manifest.scores is None:
        return facts
    facts.add_row("Scored on", manifest.scores.validation)
    return Group(facts, "", _metrics(manifest.scores), "", _labels(manifest.scores))


def _metrics(scores: Scores) -> Table:
    metrics = scores.metrics
    shares = (metrics.recall, metrics.fpr, metrics.precision, metrics.f1, metrics.accuracy)
    table = Table(
        "Recall", "False positives", "Precision", "F1", "Accuracy", "AUROC", box=None, pad_edge=False
    )
    table.add_row(*(f"{share:.2%}" for share in shares), f"{metrics.auroc:.4f}")
    return table


def _labels(scores: Scores) -> Table:
    table = Table("Label", box=None, pad_edge=False)
    table.add_column("Judged right", justify="right")
    for label, share in scores.by_label.items():
        table.add_row(Text(printable(label)), f"{share:.2%}")
    return table
