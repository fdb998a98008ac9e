"""`floodline methods`"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument

import floodline
from floodline.cli.options import Json
from floodline.cli.terminal import print_json

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from rich.console import RenderableType

    from floodline.learn.methods.settings import Choice, Description, Range


def methods(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Show this method's settings.")] = None,
    as_json: Json = False,
) -> None:
    """List the methods and their papers, or the settings of one."""
    found = floodline.methods(name)
    if as_json:
        print_json({"methods": [asdict(method) for method in found]})
        return
    from rich.console import Console, Group

    Console(markup=False, highlight=False).print(Group(*(_settings(found[0]) if name else _listing(found))))


def _listing(found: "tuple[Description, ...]") -> "Iterator[RenderableType]":
    rows = [(method.name, method.paper or "", method.stages) for method in found]
    yield _table(("Method", "Paper", "Stages"), rows)
    yield ""
    yield from dict.fromkeys(f"{method.paper}: {method.citation}" for method in found if method.paper)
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
            setting.name,
            setting.takes,
            _typed(setting.default),
            "" if setting.paper == setting.default else _typed(setting.paper),
            _searched(setting.searched),
        )
        for setting in method.settings or ()
    ]
    yield ""
    yield _table(("Setting", "Takes", "Default", "Paper", "Searched"), rows)


def _table(headings: tuple[str, ...], rows: "Sequence[tuple[str, ...]]") -> "RenderableType":
    from rich.table import Column, Table

    columns = (Column(heading, overflow="fold", no_wrap=not place) for place, heading in enumerate(headings))
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    return table


def _typed(value: object) -> str:
    """As `--set` takes it."""
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _searched(values: "Range | Choice | None") -> str:
    if values is None or isinstance(values, tuple):
        return ", ".join(map(_typed, values or ()))
    return f"{values.low:g} to {values.high:g}{', log' if values.log else ''}"
