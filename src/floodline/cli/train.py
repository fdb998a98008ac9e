"""`floodline train`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from floodline.cli.notes import note


def train(
    tables: Annotated[
        list[Path],
        typer.Argument(metavar="TABLE...", help="Labelled window tables (CSV or Parquet), or their folder."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    method: Annotated[str, typer.Option(metavar="NAME", help="The method to train.")] = "boosted",
    seed: Annotated[int, typer.Option(metavar="N", help="The same tables and seed give the same file.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
) -> None:
    """Train a judge on labelled window tables, and score it on scenes that it did not see."""
    from rich.console import Console

    from floodline.api.train import train as run
    from floodline.views.training import training_json, training_summary

    with Console(stderr=True).status("Training"):
        training = run(tables, output, method=method, seed=seed)
    if as_json:
        typer.echo(json.dumps(training_json(training), indent=2))
    else:
        Console().print(training_summary(training))
    for sentence in training.notes:
        note(sentence)
