"""What the program prints on standard output."""

import json
import os

import typer

NARROWEST, WIDEST = 40, 100  # columns, for an incident in detail


def print_json(document: object) -> None:
    typer.echo(json.dumps(document, indent=2))


def print_styled(text: str) -> None:
    """Its colours reach only a terminal, and not even that under NO_COLOR."""
    typer.echo(text, color=False if os.environ.get("NO_COLOR") else None)
