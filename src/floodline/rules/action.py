"""What a back end is asked to do."""

from dataclasses import dataclass
from enum import StrEnum

from floodline.rules.rule import Rule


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
