"""When a lane's run of verdicts is enough to call it an attack.

Ordinary traffic can look like a flood until its answers arrive, so the judge must be sure, or go on
saying so. Its log-odds add up over the ticks. A region waits for its hosts and blocks.
"""

import math
from collections.abc import Sequence

from floodline.detection.episode import Verdict
from floodline.measure.kinds import Kind
from floodline.measure.state import REGION

GOING_ON = 1 / 2  # of the threshold: enough for an attack that has been confirmed
LONGEST_RUN = 30
ENOUGH_LOG_ODDS = 4
_SURE_TICKS, _DOUBTFUL_TICKS = 2, 8  # the ticks that it takes if sure, and at the threshold
_DOUBT_ABOUT_REQUESTS = 1 / 8  # of what the threshold allows


def evidence_in(run: Sequence[Verdict], threshold: float) -> float:
    """No verdict counts for much more than the latest, so that a first impression cannot decide."""
    neutral = _log_odds(threshold) - ENOUGH_LOG_ODDS / _DOUBTFUL_TICKS
    latest = max(_log_odds(run[-1].probability), neutral + 2 * ENOUGH_LOG_ODDS / _DOUBTFUL_TICKS)
    return sum(min(_log_odds(each.probability), latest) - neutral for each in run)


def may_settle(run: Sequence[Verdict], threshold: float, kind: Kind, level: int) -> bool:
    ticks = _DOUBTFUL_TICKS if level == REGION else _SURE_TICKS
    doubt = 1 - threshold
    if kind == Kind.REQUEST:  # eager visitors do just what bots do
        doubt *= _DOUBT_ABOUT_REQUESTS
    return len(run) >= ticks and run[-1].probability >= 1 - doubt - 1e-9


def _log_odds(probability: float) -> float:
    return math.log((probability + 1e-6) / (1 - probability + 1e-6))
