"""How the sensor is doing, as other threads and the console may read it."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from floodline.detection.results import Incident
from floodline.health import Health
from floodline.traffic.addresses import Network

_NOTABLE_DELAY_SECONDS = 90  # timeouts of 60 s for active flows and 15 s for idle ones give up to 75
_MOST_LATE_NAMED = 16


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


def late_exporters(delays: Mapping[str, float]) -> dict[str, str]:
    late = [name for name, seconds in delays.items() if seconds > _NOTABLE_DELAY_SECONDS]
    return {
        f"late {name}": f"Exporter {name} sends some records {delays[name]:.0f} s or more after "
        "their traffic began, so floods may be seen that much later. Set its active timeout to 60 s or less, "
        "and its inactive timeout to 15 s"
        for name in late[:_MOST_LATE_NAMED]
    }
