"""Telling unknown values from known ones, so that filling them hides nothing."""

import numpy as np

from floodline.learn.examples import Indexes
from floodline.learn.stages import step_of
from floodline.model.preparation import Step

BELOW_ALL = float(np.finfo(np.float32).min)  # as the edge of a band: only an unknown value is not above it


def marks_of_known(columns: Indexes) -> Step:
    """One more column for each of these, with 1 where its value is known."""
    return step_of("bands", columns, np.full(len(columns), BELOW_ALL))
