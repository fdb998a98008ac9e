"""How much an incident matters. The judge says whether traffic is an attack; these floors say the rest."""

from dataclasses import dataclass
from enum import StrEnum


class Severity(StrEnum):
    MINOR = "minor"
    MAJOR = "major"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        """For sorting, since the names compare as text."""
        return list(Severity).index(self)

    def reaches(self, floor: "Severity") -> bool:
        return self.rank >= floor.rank


@dataclass(frozen=True, slots=True)
class Floors:
    """The rates from which an incident has each severity. Either of a pair is enough."""

    major_pps: int = 1_000
    major_bps: int = 10_000_000
    critical_pps: int = 20_000
    critical_bps: int = 1_000_000_000

    def severity_of(self, pps: float, bps: float, *, exhausts_a_service: bool = False) -> Severity:
        if pps >= self.critical_pps or bps >= self.critical_bps:
            return Severity.CRITICAL
        if pps >= self.major_pps or bps >= self.major_bps or exhausts_a_service:
            return Severity.MAJOR
        return Severity.MINOR
