"""Paper C's stages."""

import numpy as np
import pytest

from floodline.errors import InputError
from floodline.learn.data.examples import WINDOWS, Layout
from floodline.learn.methods.estimator import Context
from floodline.learn.methods.registry import make_method
from floodline.learn.papers.populations.features import (
    FEATURE_SETS,
    correlation_groups,
    population_columns,
    representative,
    valleys,
)
from floodline.model.preparation import prepare


def table(rows=400):
    """Columns 0 and 1 are a group, as are 2 and 3 below 0.95. Only the last, in no group, tells the class."""
    rng = np.random.default_rng(0)
    labels, values = rng.integers(2, size=rows), rng.normal(size=(rows, 16))
    values[:, 1] = values[:, 0] + 0.1 * values[:, 1]
    values[:, 3] = values[:, 2] + 0.5 * values[:, 3]
    values[:, -1] += 12 * labels
    return (100 + 5 * values).astype(np.float32), labels


def fitted(name="svm", data=None, context=None, **settings):
    return make_method(name).set_params(**settings).fit(*(data or table()), context=context)


def test_the_papers_worked_group_keeps_its_second_member():
    strengths = np.eye(6)
    strengths[0, 1:5] = 0.899179, 0.920257, 0.997054, 0.917945
    assert correlation_groups(strengths, 0.85) == [[0, 1, 2, 3, 4], [5]]
    assert representative([0, 1, 2, 3, 4], strengths) == 2


def test_groups_follow_the_threshold_and_ungrouped_features_go():
    assert fitted().features_ == [1]
    assert fitted(correlation=0.75).features_ == [1, 3]
    assert fitted(keeps_ungrouped=True).features_ == list(range(1, 16))


def test_without_a_group_all_features_stay_and_a_note_says_so():
    method = fitted(correlation=1.0)
    assert len(method.features_) == 16
    assert "Correlation groups" in method.notes_[0]


def test_chi_squared_keeps_twelve_with_the_telling_one():
    features = fitted(feature_set="chi-squared").features_
    assert len(features) == 12
    assert 15 in features


def test_a_window_table_keeps_ungrouped_features_and_the_kinds_of_lane():
    context = Context(layout=Layout(table=WINDOWS, columns=("is_syn", *"abcdefghijklmno")))
    assert fitted(context=context).features_ == list(range(16))


@pytest.mark.parametrize("peaks", [[0], [0, 10], [0, 10, 20]])
def test_modes_are_found(peaks):
    rng = np.random.default_rng(0)
    assert valleys(rng.normal(rng.choice(peaks, 3000))) == pytest.approx([5, 15][: len(peaks) - 1], abs=2)


def test_values_beyond_three_deviations_are_marked():
    values = np.random.default_rng(0).normal(size=(5000, 1)).astype(np.float32)
    step = population_columns(values, np.arange(5000) % 2, 24)
    marks = prepare([step], np.array([[-3.2], [-2.8], [2.8], [3.2]], np.float32))[:, 1:]
    assert marks.tolist() == [[0, 0], [1, 0], [1, 0], [1, 1]]


def test_population_columns_carry_what_a_dropped_feature_knew():
    assert fitted().score(*table()) > 0.95
    assert fitted(populations=0).score(*table()) < 0.7


def test_the_sets_scale_in_their_own_ways():
    values, labels = table()
    values[:4, :2] = 1000

    def usual(feature_set):
        method = fitted(data=(values, labels), feature_set=feature_set, logarithms=False)
        return prepare(method.preparation_, values)[4:, 0]

    assert usual("unscaled") == pytest.approx(values[4:, 1])
    assert usual("main-population").std() == pytest.approx(1, abs=0.01)
    assert usual("z-scored").std() == pytest.approx(values[4:, 1].std() / values[:, 1].std(), rel=0.01)


def test_a_row_with_a_rare_unknown_is_not_trained_on_but_is_scored():
    values, labels = table(1200)
    values[0, 5], values[0, :2] = np.nan, 1e6
    assert fitted(data=(values, labels), drops_faulty=False).preparation_[0].columns == (5,)
    method = fitted(data=(values, labels))
    assert method.preparation_ == fitted(data=(values[1:], labels[1:])).preparation_
    assert np.isfinite(method.predict_proba(values[:1])).all()


def test_an_unknown_value_stays_visible():
    values, labels = table()
    values[:, -1] = np.where(labels, np.nan, 1)
    assert fitted(data=(values, labels)).score(values, labels) > 0.95
    assert fitted(data=(values, labels), marks_unknown=False).score(values, labels) < 0.75


@pytest.mark.parametrize("feature_set", FEATURE_SETS)
@pytest.mark.parametrize(("name", "settings"), [("svm", {}), ("gru", {"epochs": 1})])
def test_each_set_exports_even_with_vast_values(name, settings, feature_set):
    values, labels = table()
    values[:, :2] = np.exp(values[:, :2] - 90)
    method = fitted(name, (values, labels), feature_set=feature_set, **settings)
    assert method.export()(values) == pytest.approx(method.predict_proba(values), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "mode", "both_ways"), [("bilstm", "LSTM", True), ("lstm", "LSTM", False), ("gru", "GRU", False)]
)
def test_each_network_is_one_layer_of_64(name, mode, both_ways):
    network = fitted(name, epochs=1).network_
    assert [(each.mode, each.hidden_size, each.bidirectional) for each in network.layers] == [
        (mode, 64, both_ways)
    ]
    assert network.dropout.p == 0.2


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_each_penalty_shrinks_the_weights(penalty):
    def size(weight):
        method = fitted("lstm", epochs=1, batch_size=32, **{"l1": 0, "l2": 0, penalty: weight})
        return method.network_.layers[0].weight_hh_l0.abs().sum()

    assert size(0.01) < 0.7 * size(0)


@pytest.mark.parametrize(
    "wrong", [{"feature_set": "best"}, {"correlation": 95}, {"dropout": 1}, {"units": 0}, {"l1": -1}]
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        fitted("bilstm", **wrong)
