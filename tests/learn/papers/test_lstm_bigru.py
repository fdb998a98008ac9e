"""Paper D's stages. The orca search is tested with the other samplers."""

import numpy as np
import pytest

from floodline.errors import InputError
from floodline.learn.methods.estimator import Context, TrainingRows
from floodline.learn.methods.registry import make_method
from floodline.model.preparation import prepare


def table(seed=0):
    """The class is the sign of the sum of the first three columns."""
    values = np.random.default_rng(seed).normal(size=(500, 12)).astype(np.float32)
    return values, (values[:, :3].sum(axis=1) > 0).astype(np.intp)


def fitted(context=None, **settings):
    return make_method("lstm-bigru").set_params(epochs=1, **settings).fit(*table(), context=context)


@pytest.mark.parametrize("elimination", ["forest", "tree"])
def test_elimination_keeps_the_telling_features(elimination):
    method = fitted(elimination=elimination, fewest_features=1)
    assert list(method.errors_) == [12, 9, 6, 4, 3, 2, 1]
    assert method.features_[:3] == [0, 1, 2]
    assert prepare(method.preparation_, table()[0]).shape[1] == len(method.features_) < 12


def test_the_validation_rows_choose_how_many_stay():
    values, labels = table(1)
    usual, contrary = (
        fitted(Context(validation=TrainingRows(values, each)), fewest_features=1)
        for each in (labels, 1 - labels)
    )
    assert usual.features_ != contrary.features_


def test_without_elimination_all_stay():
    assert prepare(fitted(elimination="none").preparation_, table()[0]).shape[1] == 12


@pytest.mark.parametrize(("scaling", "spread"), [("z-score", 1.35), ("interquartile", 1)])
def test_each_scaling(scaling, spread):
    scaled = prepare(fitted(scaling=scaling, elimination="none").preparation_, table()[0])
    assert np.diff(np.quantile(scaled, [0.25, 0.75])) == pytest.approx(spread, abs=0.05)


def test_a_bigru_reads_the_lstms_sequence():
    network = fitted(lstm_units=20, gru_units=10, dropout=0.3, features_per_step=2).network_
    lstm, gru = network.layers
    assert (lstm.mode, lstm.hidden_size, lstm.bidirectional) == ("LSTM", 20, False)
    assert (gru.mode, gru.input_size, gru.hidden_size, gru.bidirectional) == ("GRU", 20, 10, True)
    assert network.dropout.p == 0.3


def test_it_learns_what_only_an_earlier_step_shows():
    values = np.random.default_rng(0).normal(size=(400, 4, 2)).astype(np.float32)
    labels = values[:, 1, 0] > 0
    method = make_method("lstm-bigru").set_params(epochs=6, batch_size=32).fit(values[:300], labels[:300])
    assert method.score(values[300:], labels[300:]) > 0.85


@pytest.mark.parametrize("wrong", [{"scaling": "robust"}, {"elimination": "svm"}, {"fewest_features": 0}])
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        fitted(**wrong)
