"""`floodline init`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import floodline
from floodline.cli.notes import note


def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")] = Path("floodline.toml"),
) -> None:
    """Write a commented settings file for 'watch'.

    It holds every setting, and never replaces a file that exists.
    """
    floodline.init(file)
    note(f"Wrote {file}. Edit it, then run: floodline watch --config {shlex.quote(str(file))}")
