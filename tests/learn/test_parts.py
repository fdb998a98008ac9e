import numpy as np
import pytest
from sklearn import metrics as reference

from floodline.learn import boosted
from floodline.learn.evaluation import choose_threshold, held_out_scores, metrics, scene_folds, scene_weights
from floodline.learn.training import without_some_baselines
from floodline.measure.schema import FEATURES
from floodline.model.graph import Session
from floodline.tables.windows import WindowTable


def table_of(scenes, labels):
    values = np.ones((len(scenes), len(FEATURES)), np.float32)
    return WindowTable((), values, np.array(scenes), np.array(labels), ("benign", "udp-flood"), 0)


def test_each_label_of_each_scene_weighs_the_same():
    weights = scene_weights(table_of([0, 0, 0, 0, 0, 1], [0, 0, 0, 0, 1, 0]))
    assert weights.tolist() == [0.5, 0.5, 0.5, 0.5, 2, 2]


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_scenes_whole_and_spread_the_rare_class(seed):
    scenes = np.repeat(np.arange(20), 2)
    table = table_of(scenes, np.isin(np.arange(40), [0, 10, 20, 21]).astype(int))
    folds = scene_folds(table, np.random.default_rng(seed))
    assert (folds[::2] == folds[1::2]).all()
    assert len(set(folds[table.attack])) == 3


def test_the_threshold_keeps_the_weighted_budget_and_the_floor():
    ordinary, weights = np.linspace(0, 0.9, 1000), np.ones(1000)
    assert (ordinary >= choose_threshold(ordinary, weights)).sum() == 2
    assert choose_threshold(ordinary / 10, weights) == 0.5
    weights[-1] = 100
    assert choose_threshold(ordinary, weights) > 0.9


def test_a_scene_does_not_choose_the_threshold_that_scores_it():
    table = table_of([0, 0, 1, 1, 2, 2], [0, 1] * 3)
    scores, threshold = held_out_scores(table, np.array([0.1, 0.9, 0.1, 0.9, 0.8, 0.9]), table.scenes)
    assert 0.8 < threshold < 0.81
    assert scores.by_label == {"benign": pytest.approx(2 / 3), "udp-flood": 1}


def test_metrics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    attack = rng.random(200) < 0.3
    probability = rng.random(200) * 0.7 + 0.3 * attack
    flagged = probability > 0.55
    ours = metrics(attack, flagged, probability)
    for name in ("accuracy", "precision", "recall", "f1"):
        assert getattr(ours, name) == pytest.approx(getattr(reference, f"{name}_score")(attack, flagged))
    rates = reference.confusion_matrix(attack, flagged, normalize="true").ravel()
    assert [ours.tnr, ours.fpr, ours.fnr] == pytest.approx(rates[:3])


def test_a_fifth_of_the_rows_lose_all_their_baseline_features():
    table = table_of([0] * 2000, [0] * 2000)
    blank = np.isnan(without_some_baselines(table, np.random.default_rng(0)))
    rows = blank.any(axis=1)
    assert rows.mean() == pytest.approx(0.2, abs=0.03)
    assert (blank[rows] == [feature.needs_baseline for feature in FEATURES]).all()
    assert not np.isnan(table.values).any()


def test_the_graph_agrees_with_lightgbm_on_neighbouring_floats_and_unknown_values():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1500, 4)).astype(np.float32)
    values[:, 0] = rng.choice([np.nextafter(np.float32(1), np.float32(0)), 1], 1500)
    values[::4, 1:3] = np.nan
    attack = (values[:, 0] == 1) + np.isnan(values[:, 1]) * 1.0 + values[:, 3] > 0.5
    fitted = boosted.fit(values, attack, weights=np.ones(1500), trends=[0] * 4, seed=0)
    values[rng.random(values.shape) < 0.2] = np.nan
    assert Session(fitted.graph()).run(values) == pytest.approx(fitted.predict(values), abs=1e-5)
