"""How much searching a fit is worth, and by when it must be done."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import inf
from threading import Event
from time import monotonic
from typing import Any

from floodline.learn.search.journal import Journals

SEARCHES = ("random", "grid", "gp", "tpe", "cmaes", "genetic", "orca")
BLIND_SEARCHES = ("random", "grid")  # what they propose does not depend on earlier trials
TRIAL_ROWS = 4000
MAX_TRIALS = 10_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """By default, one fit with no search and no limit."""

    search: str | None = None  # None is the method's own
    trials: int | None = (
        0  # None is the method's own number or, with a deadline, as many as there is time for
    )
    trial_rows: int = TRIAL_ROWS
    fixed: frozenset[str] = frozenset()  # the settings that are not searched
    deadline: float = inf  # on `time.monotonic`
    tell: Callable[[str], None] = lambda progress: None
    journals: Journals | None = None
    # A `map` that runs elsewhere, for the trials of a blind search with no deadline
    spread: Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]] | None = None
    abandoned: Event = field(default_factory=Event)  # an interrupt reaches other threads only through this

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - monotonic(), 0)

    def share(self, parts: int) -> "Budget":
        """For the next of so many that are still to run. What one leaves unused goes to the others."""
        return replace(self, deadline=monotonic() + self.seconds_left / parts)

    def about(self, subject: str) -> "Budget":
        return replace(self, tell=lambda progress: self.tell(f"{subject}: {progress}"))
