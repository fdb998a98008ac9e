"""A detection as plain data: the document that `--json` prints."""

from dataclasses import asdict

from floodline.detection.document import incident_document, observation_document
from floodline.detection.results import Detection


def detection_document(detection: Detection) -> dict[str, object]:
    return {
        "input": asdict(detection.input),
        "protect": [str(prefix) for prefix in detection.protect],
        "sampling": detection.sampling,
        "judged_packets": detection.judged_packets,
        "incidents": [incident_document(incident) for incident in detection.incidents],
        "observations": [observation_document(observation) for observation in detection.observations],
        "suppressed": dict(detection.suppressed),
    }
