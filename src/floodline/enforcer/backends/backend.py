"""What the enforcer asks of a back end. None keeps a promise in memory: each reads back what is there."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from floodline.rules.rule import Action, Remedy
from floodline.traffic.addresses import Network


class BackendError(Exception):
    """It is down, slow, or refused. Trying again may help."""


@dataclass(frozen=True, slots=True)
class Installed:
    # False where it was only handed on, as a route to a peer is: nothing shows that packets are dropped.
    is_enforced: bool
    packets: int | None = None  # that it has matched since it was installed, where there are counters
    is_whole: bool = True  # false if a part is missing or altered, so that it must be installed again


class Backend(Protocol):
    language: str  # one of `rules.languages`
    remedies: Collection[Remedy]
    expires_by_itself: bool  # even if the enforcer dies

    def check(self, action: Action) -> None:
        """Raise InexpressibleError if it cannot do exactly this. Opens nothing."""

    def install(self, action: Action) -> None:
        """Or give one that is there its new expiry, keeping its counters. Raises BackendError."""

    def withdraw(self, number: int) -> None:
        """It is no fault if it is not there. Raises BackendError."""

    def installed(self) -> dict[int, Installed]:
        """What is really in effect, by number, also from an earlier process. Raises BackendError."""

    def spare(self, sources: Sequence[Network], hosts: Sequence[Network]) -> None:
        """Let no action touch packets from these sources or to these hosts. Called before any `install`.

        One that keeps no such lists does nothing here, and says so in `can_spare`.
        """

    def can_spare(self, action: Action) -> bool:
        """If not, a filter comes with its own `spared_sources` and `spared_hosts`, which must pass."""
