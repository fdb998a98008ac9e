"""The lowest value of any function of some settings."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from time import monotonic
from typing import Any

from floodline.learn.search.samplers import Settings, proposals
from floodline.learn.spaces import Space

_MOST_REPEATS = 25  # in a row; then the space is used up, or the search has settled


def minimise(
    objective: Callable[[Settings], float],
    space: Space,
    *,
    sampler: str,
    trials: int,
    seed: int,
    deadline: float = math.inf,
    first: Mapping[str, Any] | None = None,
) -> Settings:
    """The best settings of at most so many trials, and of at least one; the earliest of equals.

    `first` is tried first, and may lie outside the space. A trial fails by giving infinity or NaN.
    """
    made = []
    tried = trials_of(objective, space, sampler=sampler, planned=trials, seed=seed, first=first)
    for trial in islice(tried, max(trials, 1)):
        made.append(trial)
        if monotonic() >= deadline:
            break
    return min(made, key=lambda trial: trial[1])[0]


def trials_of(
    objective: Callable[[Settings], float],
    space: Space,
    *,
    sampler: str,
    planned: int,
    seed: int,
    first: Mapping[str, Any] | None = None,
) -> Iterator[tuple[Settings, float]]:
    """Settings and their losses, for as long as the caller goes on. No settings are tried twice."""
    losses: dict[frozenset[tuple[str, Any]], float] = {}

    def tried(settings: Settings) -> tuple[Settings, float]:
        loss = float(objective(dict(settings)))
        losses[frozenset(settings.items())] = loss = loss if math.isfinite(loss) else math.inf
        return settings, loss

    known = None
    if first is not None or not space:
        yield (known := tried(dict(first or {})))
    if not space:
        return
    proposed, repeats = proposals(sampler, space, planned, seed, known), 0
    settings = next(proposed)
    while repeats < _MOST_REPEATS:
        key = frozenset(settings.items())
        repeats = repeats + 1 if key in losses else 0
        if not repeats:
            yield tried(settings)
        try:
            settings = proposed.send(losses[key])
        except StopIteration:
            return
