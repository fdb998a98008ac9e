"""An event as an alert in Suricata's EVE format."""

from zlib import crc32

from floodline.detection.document import event_document
from floodline.detection.results import Event
from floodline.detection.severity import Severity
from floodline.detection.words import largest_vector, protocol_of

_FIRST_SIGNATURE, _SIGNATURES = 1_900_000, 100_000  # the top of the range left for local rules
_PRIORITIES = {Severity.CRITICAL: 1, Severity.MAJOR: 2, Severity.MINOR: 3}  # Suricata's highest is 1


def eve_document(event: Event) -> dict[str, object]:
    incident, has_ended = event.incident, event.name == "end"
    vector, protocol, is_v6 = largest_vector(incident), protocol_of(incident), incident.target.version == 6
    time = incident.detected if event.name == "start" else max(incident.detected, incident.end)
    return {
        "timestamp": f"{time:%Y-%m-%dT%H:%M:%S.%f%z}",
        "flow_id": crc32(incident.id.encode()),
        "event_type": "alert",
        # An incoming flood's sources are many and often forged: naming one invites a tool to block it.
        "src_ip": str(incident.sender or ("::" if is_v6 else "0.0.0.0")),
        "dest_ip": str(incident.target.network_address),
        "proto": "IPv6-ICMP" if is_v6 and protocol == "ICMP" else protocol,
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": signature_id(vector) + has_ended,
            "rev": 1,
            "signature": f"FLOODLINE {vector}{' ended' * has_ended}",
            "category": "Detection of a Denial of Service Attack",
            "severity": _PRIORITIES[Severity.MINOR if has_ended else incident.severity],
        },
        "floodline": event_document(event),
    }


def signature_id(vector: str) -> int:
    """Even, and made from the name, so that a new vector renumbers no other."""
    return _FIRST_SIGNATURE + 2 * (crc32(vector.encode()) % (_SIGNATURES // 2))
