"""A detection as one HTML file that loads nothing from outside."""

from pathlib import Path

from floodline.detection import words
from floodline.detection.results import Detection
from floodline.rules.words import in_words, network_in_words
from floodline.views import charts, wording
from floodline.views.page import write_page


def write_detection_report(detection: Detection, path: Path, title: str) -> None:
    """Write the report. `title` names what was read, and is shown as text whatever it holds."""
    write_page(
        "report.html",
        path,
        title=title,
        headline=wording.headline(detection),
        charted=bool(detection.incidents),
        detection=detection,
        incidents=wording.gravest_first(detection.incidents),
        wording=wording,
        words=words,
        charts=charts,
        in_words=in_words,
        network_in_words=network_in_words,
    )
