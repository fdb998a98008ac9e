"""What every registered method must do."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from floodline.learn.data.examples import WINDOWS, Examples, Layout
from floodline.learn.data.splits import split
from floodline.learn.evaluation.experiment import run
from floodline.learn.evaluation.fitting import Task
from floodline.learn.evaluation.thresholds import ThresholdRule
from floodline.learn.export.saving import save
from floodline.learn.methods.registry import METHODS, make_method
from floodline.learn.search.budget import Budget
from floodline.measure.schema import FEATURE_NAMES
from floodline.model.file import load_model
from floodline.model.manifest import Labelling

LEARNERS = [name for name in METHODS if name != "majority"]
ON_WINDOWS = [name for name in LEARNERS if name != "bert-text"]
ROWS = 600
QUICK = {"epochs": 12, "batch_size": 32}
QUICKER = {
    "sbgc-vit": {"epochs": 8, "batch_size": 32, "units": 16, "head_trials": 0},
    "bert-text": {"epochs": 2, "batch_size": 32},
}


def examples_of(table, *, kinds=False, shuffled=False):
    """Some columns move together, and rise in an attack. The rest are noise, with holes."""
    rng = np.random.default_rng(0)
    columns = FEATURE_NAMES if table == WINDOWS else tuple(f"column {letter}" for letter in "abcdefgh")
    signal = (
        [columns.index(name) for name in ("packets", "pps", "slow_packets")]
        if table == WINDOWS
        else [1, 4, 5]
    )
    labels = rng.integers(2, size=ROWS // 10).repeat(10) * rng.integers(1, 2 + kinds, size=ROWS)
    values = rng.normal(10, 1, (ROWS, len(columns))).astype(np.float32)
    values[:, signal] += 10 * labels[:, None]
    values[rng.random(ROWS) < 0.1, -1] = np.nan
    return Examples(
        layout=Layout(table=table, family=table, columns=columns),
        values=values,
        previous=np.where(np.arange(ROWS) % 10, np.arange(ROWS) - 1, -1) if table == WINDOWS else None,
        labels=rng.permutation(labels) if shuffled else labels,
        label_names=("benign", "small", "large")[: 2 + kinds],
        groups=np.arange(ROWS) // (10 if table == WINDOWS else 1),
    )


def quick(name):
    method = make_method(name)
    wanted = QUICKER.get(name, QUICK)
    return method.set_params(**{key: value for key, value in wanted.items() if key in method.get_params()})


def result_of(name, table):
    kinds = table == WINDOWS
    task = Task(examples=examples_of(table, kinds=kinds), names_kinds=kinds)
    parts = split(task.examples, "stratified", 5, np.random.default_rng(0))
    return run(name, quick(name), task, parts, to_save=True, probes=False)


CASES = [(name, "flows") for name in LEARNERS] + [(name, WINDOWS) for name in ON_WINDOWS]

WITHOUT_TRAINING_LIBRARIES = """
import sys
sys.modules |= dict.fromkeys(["torch", "sklearn", "lightgbm", "transformers", "optuna"])
import numpy as np
from floodline.model.file import load_model
np.save(sys.argv[3], load_model(sys.argv[1]).probabilities(np.load(sys.argv[2])))
"""


@pytest.mark.parametrize(("name", "table"), CASES)
def test_it_learns_and_its_file_predicts_the_same_for_any_batch_without_pytorch(name, table, tmp_path):
    result = result_of(name, table)
    assert result.outcome.assessment.metrics.accuracy > 0.9
    files = [tmp_path / each for each in ("model", "rows.npy", "answers.npy")]
    save(result, files[0], [], Labelling())
    rows = result.fit.inputs(np.arange(60))
    expected = result.fit.method.predict_proba(rows)
    np.save(files[1], rows[::-1])
    subprocess.run([sys.executable, "-c", WITHOUT_TRAINING_LIBRARIES, *files], check=True)
    assert np.load(files[2])[::-1] == pytest.approx(expected, abs=1e-3)
    assert load_model(files[0]).probabilities(rows[7:8]) == pytest.approx(expected[7:8], abs=1e-3)
    assert result.fit.method.predict_proba(rows[7:8]) == pytest.approx(expected[7:8], abs=1e-3)


@pytest.mark.parametrize("name", LEARNERS)
def test_it_scores_at_chance_on_shuffled_labels(name):
    examples = examples_of("flows", shuffled=True)
    fitted = quick(name).fit(examples.values[:300], examples.labels[:300])
    assert (
        abs(roc_auc_score(examples.labels[300:], fitted.predict_proba(examples.values[300:])[:, 1]) - 0.5)
        < 0.12
    )


def test_sequences_search_and_threshold_leak_nothing_on_shuffled_labels():
    task = Task(examples=examples_of(WINDOWS, shuffled=True), threshold_rule=ThresholdRule(0.5))
    parts = split(task.examples, "kfold", 3, np.random.default_rng(0))
    result = run("gru", quick("gru"), task, parts, to_save=False, probes=False, effort=Budget(trials=2))
    assert abs(result.outcome.assessment.metrics.auroc - 0.5) < 0.1
