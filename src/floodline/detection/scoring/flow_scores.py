"""What a flow model has said of a lane, and how an incident reports that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class FlowScore(NamedTuple):
    """One scoring of a lane's sampled flows."""

    tick: int
    scored: int
    flagged: int
    streak: int  # scorings in a row, up to this one, that looked like a flood


@dataclass(slots=True)
class FlowScores:
    """A lane's scores while it was part of an incident."""

    scored: int = 0
    flagged: int = 0
    judge_agreed: bool = False
    latest: FlowScore | None = None

    def add(self, score: FlowScore | None, judge_agrees: bool) -> None:
        self.judge_agreed |= judge_agrees
        if score and score != self.latest:
            self.scored += score.scored
            self.flagged += score.flagged
            self.latest = score


def about_flows(scores: Sequence[FlowScores]) -> Iterator[str]:
    if scored := sum(score.scored for score in scores):
        share = sum(score.flagged for score in scores) / scored
        alone = "" if any(score.judge_agreed for score in scores) else ", and it alone raised this incident"
        yield f"The flow model flags {share:.0%} of the flows sampled from it ({scored:,} scored){alone}"
