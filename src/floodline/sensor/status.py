"""How the sensor is doing, as other threads and the console may read it."""

import os
import time
from dataclasses import dataclass, field

from floodline.detection.results import Incident
from floodline.health import Health
from floodline.traffic.addresses import Network


@dataclass(frozen=True, slots=True)
class BusyTarget:
    target: Network
    pps: int
    usual_pps: int | None  # None until it has been learned
    kind: str  # of most of its packets
    is_outside: bool  # it is counted for what the protected hosts send to it


@dataclass(frozen=True, slots=True)
class Status:
    started: float  # seconds since the epoch
    parts: dict[str, Health]  # by a name such as "interface eth0", "collector" or "store"
    incidents: tuple[Incident, ...]  # that are open
    busiest: tuple[BusyTarget, ...] = ()  # only for a console
    model: str = ""  # the name of the one in force
    taken: float = field(default_factory=time.time)
    process: int = field(default_factory=os.getpid)
