"""Whether a candidate may take the place of the model in force."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_CLEAR_GAIN, _CLEAR_LOSS = 0.25, 0.1  # as shares of a mark's held-out windows
_MORE_FLAGGED = 0.001  # of the held-out ordinary windows
_MOST_EXCUSED = 0.2  # of a scenario's scenes, on the targets of false marks


class Errors(NamedTuple):
    """How many of some cases a model gets wrong, before and with the candidate."""

    name: str
    cases: int
    before: int
    after: int

    @property
    def gain(self) -> float:
        return (self.before - self.after) / max(self.cases, 1)


@dataclass(frozen=True, slots=True)
class Retraining:
    candidate: Path
    method: str
    marks: tuple[Errors, ...]  # held-out windows of each mark, against the model in force
    ordinary: Errors  # the site's held-out ordinary windows, likewise
    scenarios: tuple[Errors, ...]  # scenes of each standard scenario, against the shipped judge
    objections: tuple[str, ...]  # why it cannot be promoted
    notes: tuple[str, ...]
    promoted: Path | None = None


def objections_to(
    marks: Sequence[Errors], ordinary: Errors, scenarios: Sequence[Errors], *, is_refit: bool
) -> Iterator[str]:
    """A refit has earned its place before, so it only has to do no harm."""
    if not is_refit:
        yield from _lack_of_gain(marks)
    for mark in marks:
        if mark.gain < -_CLEAR_LOSS:
            yield f"it is worse on mark {_counts(mark, 'held-out windows')}"
    if ordinary.gain < -_MORE_FLAGGED:
        yield f"it is worse on {_counts(ordinary, 'held-out windows')}"
    for scenario in scenarios:
        if scenario.gain < 0:
            yield f"it is worse on the standard scenario {_counts(scenario, 'scenes')}"


def blind_spots(
    on_marked_targets: Sequence[Errors], elsewhere: Sequence[Errors]
) -> tuple[list[str], list[str]]:
    """Objections and notes. Excusing a false alarm may cost only the few floods that are just like it."""
    objections, notes = list[str](), list[str]()
    for there, other in zip(on_marked_targets, elsewhere, strict=True):
        if (lost := there.after - other.after) > 0:
            cost = f"{lost} of {there.cases} simulated {there.name} attacks look like a marked false alarm"
            if lost > _MOST_EXCUSED * there.cases:
                objections.append(f"{cost}, which would leave its target too open")
            else:
                notes.append(f"{cost}, and would be missed on its target.")
    return objections, notes


def _lack_of_gain(marks: Sequence[Errors]) -> Iterator[str]:
    if not any(mark.cases for mark in marks):
        yield "no marked window could be held out: mark one that lasted 3 s or more, or a second like it"
    elif max(mark.gain for mark in marks) < _CLEAR_GAIN or sum(mark.gain for mark in marks) <= 0:
        yield "it is not clearly better than the model in force on the held-out windows of any mark"


def _counts(errors: Errors, unit: str) -> str:
    return f"{errors.name}: wrong on {errors.after:,} of {errors.cases:,} {unit}, up from {errors.before:,}"
