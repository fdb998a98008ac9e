"""A detection as one HTML file that loads nothing from outside."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from floodline.detection.results import Detection
from floodline.output import whole_file
from floodline.rules.words import in_words, network_in_words
from floodline.views import charts, wording
from floodline.views.text import printable


def write_report(detection: Detection, path: Path, title: str) -> None:
    """Write the report. `title` names what was read, and is shown as text whatever it holds."""
    templates = Environment(
        loader=PackageLoader("floodline.views"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html").render(
        title=title,
        detection=detection,
        incidents=wording.largest_first(detection.incidents),
        wording=wording,
        charts=charts,
        printable=printable,
        in_words=in_words,
        network_in_words=network_in_words,
        plotly_script=get_plotlyjs,
    )
    with whole_file(path) as draft:
        draft.write_text(page, encoding="utf-8")
