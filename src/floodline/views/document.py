"""A detection as plain data: the document that `--json` prints."""

from dataclasses import asdict
from datetime import datetime

from floodline.detection.results import Detection, Effect, Incident
from floodline.rules.words import as_dict


def detection_document(detection: Detection) -> dict[str, object]:
    return {
        "input": asdict(detection.input),
        "incidents": [incident_document(incident) for incident in detection.incidents],
    }


def incident_document(incident: Incident) -> dict[str, object]:
    return {
        "id": incident.id,
        "target": str(incident.target),
        "start": _timestamp(incident.start),
        "detected": _timestamp(incident.detected),
        "end": _timestamp(incident.end),
        "vectors": [asdict(vector) for vector in incident.vectors],
        "peak_pps": incident.peak_pps,
        "peak_bps": incident.peak_bps,
        "sources": incident.sources,
        "confidence": incident.confidence,
        "evidence": list(incident.evidence),
        "ingress": [asdict(each) for each in incident.ingress],
        "direction": "outgoing" if incident.sender else "incoming",
        "sender": str(incident.sender) if incident.sender else None,
        "filter": {
            "bpf": incident.filter.bpf,
            "rules": [{**as_dict(r.rule), "bpf": r.bpf, **_effect(r)} for r in incident.filter.rules],
            **_effect(incident.filter),
        },
    }


def _effect(effect: Effect) -> dict[str, object]:
    return {
        "attack_share": effect.attack_share,
        "collateral": effect.collateral,
        "connection_collateral": effect.connection_collateral,
    }


def _timestamp(time: datetime) -> str:
    return time.isoformat(timespec="microseconds").replace("+00:00", "Z")
