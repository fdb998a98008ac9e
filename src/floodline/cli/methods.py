"""`floodline methods`"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import floodline
from floodline.cli.options import Json
from floodline.cli.results import print_json
from floodline.learn.spaces import Choice, Span

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from rich.console import RenderableType

    from floodline.api.methods import Description


def methods(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Show this method's settings.")] = None,
    as_json: Json = False,
) -> None:
    """List the methods and their papers, or the settings of one."""
    found = floodline.methods(name)
    if as_json:
        print_json({"methods": [asdict(each) for each in found]})
        return
    from rich.console import Console, Group

    Console(markup=False, highlight=False).print(Group(*(_settings(found[0]) if name else _listing(found))))


def _listing(found: "tuple[Description, ...]") -> "Iterator[RenderableType]":
    yield _table(
        ("Method", "Paper", "Stages"), [(each.name, each.paper or "", each.stages) for each in found]
    )
    yield ""
    yield from dict.fromkeys(f"{each.paper}: {each.citation}" for each in found if each.paper)
    yield "\n'floodline methods NAME' shows a method's settings."


def _settings(method: "Description") -> "Iterator[RenderableType]":
    yield f"{method.name}: {method.stages}"
    if method.paper:
        yield f"Paper {method.paper}: {method.citation}"
    if method.search:
        when = f"{method.trials} trials by default" if method.trials else "only with --trials or --budget"
        yield f"Search: {method.search}, {when}"
    rows = [
        (
            each.name,
            each.takes,
            _typed(each.default),
            "" if each.paper == each.default else _typed(each.paper),
            _searched(each.searched),
        )
        for each in method.settings or ()
    ]
    yield ""
    yield _table(("Setting", "Takes", "Default", "Paper", "Searched"), rows)


def _table(headings: tuple[str, ...], rows: "Sequence[tuple[str, ...]]") -> "RenderableType":
    from rich.table import Column, Table

    columns = (Column(each, overflow="fold", no_wrap=not place) for place, each in enumerate(headings))
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    return table


def _typed(value: object) -> str:
    """As `--set` takes it."""
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _searched(values: Span | Choice | None) -> str:
    if isinstance(values, Span):
        return f"{values.low:g} to {values.high:g}{', log' if values.log else ''}"
    return ", ".join(map(_typed, values or ()))
