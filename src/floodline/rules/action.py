"""What a back end is asked to do."""

import time
from dataclasses import dataclass, field
from enum import StrEnum

from floodline.rules.rule import Rule
from floodline.traffic.addresses import Network


class Remedy(StrEnum):
    FILTER = "filter"  # drop what the rule matches, or limit it if it has a `limit_pps`
    SYN_PROXY = "syn-proxy"  # answer SYNs to the rule's destination and ports, and pass on real clients
    DIVERT = "divert"  # route the rule's destination to a scrubbing next hop
    BLACKHOLE = "blackhole"  # have all traffic to the rule's destination dropped upstream


ROUTES = (Remedy.DIVERT, Remedy.BLACKHOLE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Action:
    number: int  # positive, and never used again; a back end marks what it installs with it
    remedy: Remedy
    rule: Rule
    expires: float  # seconds since the epoch
    mean_length: int = 500  # of the matched IP packets, for limits that are counted in bytes
    # What the rule must let pass, for a back end that keeps no exceptions of its own
    spared_sources: tuple[Network, ...] = ()
    spared_hosts: tuple[Network, ...] = ()
    # How far the clock of `expires` was ahead of the monotonic clock, which no step moves
    clock_offset: float = field(default_factory=lambda: time.time() - time.monotonic(), compare=False)

    def seconds_left(self) -> float:
        return self.expires - self.clock_offset - time.monotonic()
