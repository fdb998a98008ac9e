"""Networks on a few dozen rows."""

from dataclasses import replace

import numpy as np
import pytest

from floodline.learn.data.examples import Examples, Layout
from floodline.learn.evaluation.fitting import Task, fit
from floodline.learn.methods.estimator import MethodFailedError
from floodline.learn.methods.registry import make_method

LABELS = np.arange(440) % 2
VALUES = np.random.default_rng(0).normal(size=(440, 8)).astype(np.float32)
VALUES[:, 0] += 8 * LABELS


def test_rows_that_fit_in_one_batch_are_enough_to_learn_from():
    fitted = make_method("attention-lstm").fit(VALUES[:40], LABELS[:40])
    assert fitted.predict_proba(VALUES[40:])[np.arange(400), LABELS[40:]].mean() > 0.8


def test_a_threshold_that_flags_every_row_is_a_failure():
    examples = Examples(
        layout=Layout(table="flows", family="flows", columns=tuple("abcdefgh")),
        values=VALUES,
        previous=None,
        labels=LABELS,
        label_names=("benign", "attack"),
        groups=np.arange(440),
    )
    fitted = fit(make_method("dense"), Task(examples=examples), np.arange(440), validates=True, threads=1)
    fitted.check()
    with pytest.raises(MethodFailedError, match="predicts one class"):
        replace(fitted, threshold=0).check()
