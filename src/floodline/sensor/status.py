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
    delay_seconds: int = 0  # how late its flow records come; `pps` is then that of a busy time within it


@dataclass(frozen=True, slots=True)
class Status:
    started: float  # seconds since the epoch
    parts: dict[str, Health]  # by a name such as "interface eth0", "collector" or "store"
    incidents: tuple[Incident, ...]  # that are open
    busiest: tuple[BusyTarget, ...] = ()  # only for a console
    model: str = ""  # the name of the one in force
    open_observations: dict[str, int] = field(default_factory=dict)  # by kind
    observations: dict[str, int] = field(default_factory=dict)  # by kind, since the start
    suppressed: dict[str, int] = field(default_factory=dict)  # by reason, since the start
    taken: float = field(default_factory=time.time)
    process: int = field(default_factory=os.getpid)
