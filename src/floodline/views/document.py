"""A detection as plain data: the document that `--json` prints."""

from dataclasses import asdict

from floodline.detection.document import incident_document
from floodline.detection.results import Detection


def detection_document(detection: Detection) -> dict[str, object]:
    return {
        "input": asdict(detection.input),
        "incidents": [incident_document(incident) for incident in detection.incidents],
    }
