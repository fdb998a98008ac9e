"""An incident in the few words that every output shares."""

from floodline.detection.results import Incident


def direction_of(incident: Incident) -> str:
    return "outgoing" if incident.sender else "incoming"


def largest_vector(incident: Incident) -> str:
    return incident.vectors[0].name if incident.vectors else "unknown"


def vectors_in_words(incident: Incident) -> str:
    return ", ".join(f"{vector.name} {vector.share:.0%}" for vector in incident.vectors) or "unknown"


def protocol_of(incident: Incident) -> str:
    """Of the largest vector, or "IP" where that can be of any protocol."""
    vector = largest_vector(incident)
    if vector in ("fragment-flood", "unknown"):
        return "IP"
    if vector == "icmp-flood":
        return "ICMP"
    return "UDP" if vector in ("udp-flood", "dns-query-flood") or vector.endswith("-amplification") else "TCP"
