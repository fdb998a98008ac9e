"""Paper E's stages, and the shallow models that it joins."""

import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

from floodline.errors import InputError
from floodline.learn.data.examples import Examples, Layout
from floodline.learn.evaluation.fitting import Task, fit
from floodline.learn.methods.estimator import Context, TrainingRows
from floodline.learn.methods.registry import make_method
from floodline.learn.methods.shallow.bayes import GaussianBayes
from floodline.learn.methods.shallow.svm import KernelSvm
from floodline.model.graph import Session
from floodline.model.preparation import prepare


def blobs(classes, rows=300, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=rows)
    return (rng.normal(size=(rows, 4)) + 3 * np.eye(4)[labels]).astype(np.float32), labels


def crossed(seed):
    """No column alone tells the class, so naive Bayes is blind."""
    values = np.random.default_rng(seed).normal(size=(400, 2)).astype(np.float32)
    return values, (values.prod(axis=1) > 0).astype(np.intp)


@pytest.mark.parametrize("kernel", ["linear", "quadratic", "cubic", "rbf"])
@pytest.mark.parametrize(("classes", "multiclass"), [(2, "ovo"), (4, "ovo"), (4, "ovr")])
def test_an_svm_is_calibrated_and_its_graph_agrees(kernel, classes, multiclass):
    machine = KernelSvm(kernel=kernel, multiclass=multiclass).fit(*blobs(classes))
    values, labels = blobs(classes, seed=1)
    answer = machine.predict_proba(values)
    assert machine.score(values, labels) > 0.87
    assert answer.max(axis=1).mean() == pytest.approx(machine.score(values, labels), abs=0.05)
    assert Session(machine.graph()).run(values) == pytest.approx(answer, abs=1e-6)


@pytest.mark.parametrize(("kernel", "theirs"), [("rbf", "rbf"), ("cubic", "poly"), ("linear", "linear")])
def test_an_svms_odds_follow_libsvms_margin(kernel, theirs):
    values, labels = blobs(2)
    odds = np.diff(np.log(KernelSvm(kernel=kernel).fit(values, labels).predict_proba(values)))[:, 0]
    margins = SVC(kernel=theirs, gamma="auto", coef0=1).fit(values, labels).decision_function(values)
    assert np.corrcoef(odds, margins)[0, 1] > 0.9999


def test_a_subsample_loses_no_class():
    values, labels = blobs(2)
    labels[7] = 2
    machine = KernelSvm(max_rows=40).fit(values, labels)
    assert len(machine.weights_) <= 43
    assert machine.predict_proba(values).shape == (300, 3)


def test_naive_bayes_agrees_with_scikit_learn_and_its_graph():
    (values, labels), weights = blobs(3), np.linspace(0.1, 3, 300)
    values[labels == 0, 3] = 1
    bayes = GaussianBayes().fit(values, labels, weights)
    expected = GaussianNB().fit(values.astype(float), labels, weights).predict_proba(values.astype(float))
    assert bayes.predict_proba(values) == pytest.approx(expected, abs=1e-5)
    assert Session(bayes.graph()).run(values) == pytest.approx(expected, abs=1e-5)


def test_tempering_makes_naive_bayes_as_sure_as_it_is_right():
    values, labels = blobs(2, rows=1000)
    echoes = np.tile(values + np.random.default_rng(1).normal(0, 2, values.shape), 10)

    def excess(tempered):
        method = make_method("nb").set_params(tempered=tempered).fit(echoes, labels)
        return method.predict_proba(echoes).max(axis=1).mean() - method.score(echoes, labels)

    assert abs(excess(True)) < 0.03 < 0.1 < excess(False)


def test_the_members_are_weighted_by_their_auroc_on_validation_rows():
    (values, labels), method = crossed(1), make_method("nb-svm")
    method.fit(*crossed(0), context=Context(validation=TrainingRows(values, labels)))
    answers = [each.predict_proba(prepare(method.preparation_, values))[:, 1] for each in method.members_]
    areas = [roc_auc_score(labels, each) for each in answers]
    assert areas[0] < 0.7 < 0.95 < areas[1]
    assert method.predict_proba(values)[:, 1] == pytest.approx(np.average(answers, axis=0, weights=areas))
    assert method.set_params(weighting="equal").fit(*crossed(0)).shares_.tolist() == [0.5, 0.5]


def test_validation_rows_of_one_class_give_equal_weights_and_a_note():
    values, labels = crossed(0)
    context = Context(validation=TrainingRows(values, labels)[labels == 0])
    method = make_method("nb-svm").fit(values, labels, context=context)
    assert method.shares_.tolist() == [0.5, 0.5]
    assert "AUROC" in method.notes_[0]


def test_without_validation_rows_the_members_learn_from_all_and_are_weighted_on_unseen_ones():
    values, labels = crossed(0)
    labels = np.random.default_rng(1).permutation(labels)
    method = make_method("nb-svm").set_params(gamma=1000.0).fit(values, labels)  # it learns rows by heart
    assert len(method.members_[1].weights_) > 0.9 * len(labels)
    assert method.shares_[1] == pytest.approx(0.5, abs=0.1)
    assert make_method("nb-svm").fit(*crossed(0)).shares_[1] > 0.58


def rare_attacks():
    rng = np.random.default_rng(0)
    labels = (rng.random(800) < 0.15).astype(np.intp)
    return Examples(
        layout=Layout(columns=("a", "b")),
        values=rng.normal(labels[:, None], size=(800, 2)).astype(np.float32),
        labels=labels,
        label_names=("benign", "flood"),
        groups=np.arange(800),
    )


def fitted_on(examples, seed=0, **chosen):
    method, task = make_method("nb-svm", seed).set_params(**chosen), Task(examples=examples, seed=seed)
    return fit(method, task, np.arange(len(examples)), validates=True, threads=1)


def test_the_threshold_has_the_best_validation_f1():
    examples = rare_attacks()
    fitted = fitted_on(examples, folds_below=len(examples))
    answer, truth = fitted.probabilities(fitted.validation)[:, 1], examples.labels[fitted.validation]
    best = max(f1_score(truth, answer >= each) for each in answer[truth == 1])
    assert f1_score(truth, answer >= fitted.threshold) == pytest.approx(best)
    assert best > f1_score(truth, answer >= 0.5)


def test_a_small_table_is_learned_whole_and_folds_steady_its_threshold():
    examples = rare_attacks()
    by_folds, by_a_fifth = (
        [fitted_on(examples, seed, C=1.0, **chosen) for seed in range(6)]
        for chosen in ({}, {"folds_below": 0})
    )
    assert all(len(each.train) == len(examples) and each.threshold < 0.5 for each in by_folds)
    assert np.std([each.threshold for each in by_folds]) < np.std([each.threshold for each in by_a_fifth])


def test_a_columns_unit_changes_nothing():
    values, labels = blobs(2)
    plain, stretched = (
        make_method("nb-svm").fit(each, labels).predict_proba(each)
        for each in (values, values * [1, 1, 1, 1e6])
    )
    assert stretched == pytest.approx(plain, abs=0.01)


@pytest.mark.parametrize("wrong", [{"weighting": "best"}, {"C": 0}, {"var_smoothing": -1}, {"svm_rows": 0}])
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        make_method("nb-svm").set_params(**wrong).fit(*blobs(2))
