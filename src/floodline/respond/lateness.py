"""Allowing for flow records, which come some time after the traffic that they report."""

from floodline.detection.results import Incident

LONGEST_DELAY_SECONDS = 300  # whatever a stored incident claims


def delay_of(incident: Incident) -> float:
    """In seconds. A flood of a few long flows comes later than its exporter's other records do."""
    if not incident.delay_seconds > 0:
        return 0
    own = (incident.detected - incident.start).total_seconds()
    return min(max(incident.delay_seconds, own), LONGEST_DELAY_SECONDS)


def quiet_seconds(incident: Incident, now: float) -> float:
    """For how long more of the flood would have been reported, had there been any."""
    return max(now - incident.end.timestamp() - delay_of(incident), 0)
