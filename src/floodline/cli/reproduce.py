"""`floodline reproduce`"""

from pathlib import Path
from typing import Annotated, Any

import typer

import floodline
from floodline.cli.learning import Tables
from floodline.cli.options import Json
from floodline.cli.terminal import note, print_json, progress_line
from floodline.cli.training_options import training_options, with_training_options


@with_training_options
def reproduce(
    paper: Annotated[
        str, typer.Argument(metavar="PAPER", help="A letter from A to E, or a method of that paper.")
    ],
    tables: Tables,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where the tables and the page go.")
    ],
    only: Annotated[
        list[str] | None, typer.Option(metavar="VARIANT", help="Run only this variant; can be repeated.")
    ] = None,
    grid: Annotated[
        bool, typer.Option("--grid", help="Run every feature set of paper C, not just its winner.")
    ] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Run a paper's own experiment.

    It writes the paper's tables and figures, with the published numbers beside ours.
    Each variant is scored under the paper's split and under our evaluation. Options that choose a split
    change only the second.
    """
    from rich.console import Console

    from floodline.views.learning.reproduction import reproduction_document, reproduction_summary

    with progress_line("Reading") as tell:
        result = floodline.reproduce(
            paper, tables, output, only=only or (), grid=grid, tell=tell, **training_options(options)
        )
    if as_json:
        print_json(reproduction_document(result))
    else:
        Console().print(reproduction_summary(result))
    outcomes = (run.outcome for finding in result.findings for run in finding.runs.values())
    of_runs = (f"{outcome.method}: {sentence}" for outcome in outcomes for sentence in outcome.notes)
    warnings = (f"Warning: {warning}" for warning in result.warnings)
    for sentence in (*warnings, *result.notes, *dict.fromkeys(of_runs)):
        note(sentence)
    note(f"Wrote {result.files[0]}, and {len(result.files) - 1} CSV files beside it")
