"""How the sensor is doing, as other threads may read it."""

from dataclasses import dataclass

from floodline.detection.results import Incident
from floodline.health import Health


@dataclass(frozen=True, slots=True)
class Status:
    started: float  # seconds since the epoch
    parts: dict[str, Health]  # by a name such as "interface eth0", "collector" or "store"
    incidents: tuple[Incident, ...]  # that are open
