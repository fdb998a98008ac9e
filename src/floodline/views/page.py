"""An HTML file that loads nothing from outside."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from floodline.output_files import whole_file
from floodline.views.text import printable


@cache
def templates() -> Environment:
    return Environment(
        loader=PackageLoader("floodline.views"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


def write_page(
    template: str, path: Path, *, title: str, headline: str, charted: bool, **names: object
) -> None:
    """Fill a template that extends `base.html`. Only a `charted` page carries Plotly's megabytes."""
    page = (
        templates()
        .get_template(template)
        .render(
            title=title,
            headline=headline,
            plotly_script=get_plotlyjs() if charted else None,
            printable=printable,
            **names,
        )
    )
    with whole_file(path) as draft:
        draft.write_text(page, encoding="utf-8")
