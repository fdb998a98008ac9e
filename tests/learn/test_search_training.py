import json
import subprocess
import sys
from time import monotonic
from typing import ClassVar

import numpy as np
import pytest
from typer.testing import CliRunner

import floodline
from floodline.cli import app
from floodline.errors import InputError
from floodline.learn.data.examples import Examples, Layout
from floodline.learn.data.splits import split
from floodline.learn.evaluation.fitting import Task
from floodline.learn.evaluation.runs import run
from floodline.learn.methods import registry as methods
from floodline.learn.methods.baselines import OneRule
from floodline.learn.methods.estimator import MethodFailedError, settings
from floodline.learn.methods.settings import read_settings
from floodline.learn.search.budget import Budget
from tests.learn.flow_sample import flow_frame

LABELS = {"label": "verdict", "benign": "normal"}
SEARCH = LABELS | {"trials": 5, "search": "orca", "settings": {"trees": 8}}


@pytest.fixture(autouse=True)
def journals(tmp_path, monkeypatch):
    monkeypatch.setattr("floodline.learn.search.budget._folder", lambda: tmp_path / "journals")
    return tmp_path / "journals"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("search") / "flows.csv"
    flow_frame(600).write_csv(path)
    return path


@settings
class Blind(OneRule):
    """Wrong on the share `slips` of the rows. The second column is each row's number."""

    is_baseline = False
    needs_validation = True
    space: ClassVar = {"slips": (0.0, 0.199, 0.5, -1.0)}
    met: ClassVar = []

    slips: float = 0.2

    def _fit(self, rows, context):
        if self.slips < 0:
            raise MethodFailedError("it diverged")
        self.met.append({"fitted": {*rows.values[:, 1], *context.validation.values[:, 1]}, "scored": set()})
        super()._fit(rows, context)

    def predict_proba(self, rows):
        self.met[-1]["scored"] |= set(rows[:, 1])
        return np.eye(2)[((rows[:, 0] > 0) != (rows[:, 1] < 2000 * self.slips)).astype(int)]


def searched(method, name="stratified", **budget):
    labels = np.arange(2000) % 2
    values = np.stack([labels, np.arange(2000)], axis=1).astype(np.float32)
    examples = Examples(
        layout=Layout(columns=("sign", "number")),
        values=values,
        labels=labels,
        label_names=("benign", "attack"),
        groups=np.arange(2000),
    )
    parts, budget = (
        split(examples, name, 2, np.random.default_rng(0)),
        {"trials": 5, "search": "grid"} | budget,
    )
    Blind.met.clear()
    outcome = run(
        "blind", method, Task(examples=examples), parts, to_save=False, probes=False, budget=Budget(**budget)
    ).outcome
    return outcome, parts


def test_a_clearly_better_trial_wins_and_one_that_diverges_is_only_a_failed_trial():
    outcome, _ = searched(Blind())
    assert outcome.search.trials[0].settings == {"slips": 0.2}
    assert [each.failure for each in outcome.search.trials if each.error is None] == ["it diverged"]
    assert (outcome.settings["slips"], outcome.assessment.metrics.accuracy) == (0, 1)


def test_of_few_trials_a_slightly_better_one_does_not_win():
    outcome, _ = searched(Blind(slips=0.008))
    assert (
        min(each.error for each in outcome.search.trials if not each.failure) < outcome.search.trials[0].error
    )
    assert (outcome.search.chosen, outcome.settings["slips"]) == (0, 0.008)


@pytest.mark.parametrize("name", ["stratified", "kfold"])
def test_trials_are_small_and_meet_no_test_row_of_their_fold(name, monkeypatch):
    monkeypatch.setattr(Blind, "is_quick", False)
    _, parts = searched(Blind(), name, trial_rows=200)
    assert len(Blind.met) == 5 * len(parts.parts)  # four trials that fit, and the full fit
    for place, part in enumerate(parts.parts):
        *trials, full = Blind.met[5 * place : 5 * place + 5]
        assert full["fitted"] == set(part.train)
        for trial in trials:
            assert (len(trial["fitted"]), len(trial["scored"])) == (250, 200)
            assert trial["scored"] <= set(part.train) - trial["fitted"]
            assert trial["fitted"] <= set(part.train)


def test_a_fixed_setting_is_not_searched():
    outcome, _ = searched(Blind(), fixed=frozenset({"slips"}))
    assert outcome.search is None
    assert outcome.notes == ("There was no search: every setting that it would try is fixed.",)


def test_a_budget_is_searched_through_and_a_spent_one_still_gives_a_model(table, tmp_path):
    spent = floodline.train(table, tmp_path / "model", budget=1e-6, **LABELS).outcome
    assert spent.search is None
    assert "budget ran out" in spent.notes[-1]
    outcome, _ = searched(Blind(), trials=None, deadline=monotonic() + 60)
    assert (len(outcome.search.trials), outcome.settings["slips"]) == (5, 0)
    late = floodline.compare(table, methods=["boosted", "boosted:trees=5"], budget=1e-6, **LABELS)
    assert [each.failure for each in late.outcomes] == [
        None,
        "the budget was used up before its turn",
        None,
        None,
    ]


def interrupt(table, output, **options):
    def tell(progress):
        if "trial 4" in progress:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        floodline.train(table, output, tell=tell, **options)


def test_an_interrupted_search_resumes_to_the_same_file_despite_a_damaged_line(table, tmp_path, journals):
    whole = floodline.train(table, tmp_path / "whole", **SEARCH).outcome.search
    assert all("trees" not in each.settings for each in whole.trials)
    interrupt(table, tmp_path / "resumed", **SEARCH)
    (journal,) = journals.iterdir()
    journal.write_bytes(b"\xff[\n" + journal.read_bytes()[:-8] + b"1, null]]")  # one digit more
    other_seed = floodline.train(table, tmp_path / "other", seed=1, **SEARCH).outcome.search
    assert not any(each.resumed for each in other_seed.trials)
    resumed = floodline.train(table, tmp_path / "resumed", **SEARCH).outcome.search
    assert [each.resumed for each in resumed.trials] == [True, True, False, False, False]
    assert [(each.settings, each.error) for each in resumed.trials] == [
        (each.settings, each.error) for each in whole.trials
    ]
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()
    assert not list(journals.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"tres": 5}}, "boosted has no setting 'tres'; did you mean 'trees'?"),
        ({"settings": {"trees": "2.5"}}, "boosted: trees must be a whole number or none, not '2.5'"),
        ({"settings": {"trees": True}}, "boosted: trees must be a whole number or none, not True"),
        ({"settings": {"trees": 0}}, "boosted: trees must be above 0, not 0"),
        ({"settings": {"learning_rate": "nan"}}, "learning_rate must be a number or none, not 'nan'"),
        ({"settings": {"seed": 1}}, "give it as --seed"),
        ({"settings": {"boostd": {"trees": 1}}}, "there is no method 'boostd'; did you mean 'boosted'?"),
        ({"settings": {"leaves": 1}}, "boosted failed: with leaves=1: "),
        ({"method": "boosted:trees"}, "give a setting as NAME=VALUE, not 'trees'"),
        ({"search": "luck"}, "there is no search 'luck'"),
        ({"trials": -1}, "the trials must number 0 to 10,000"),
        ({"budget": float("nan")}, "the budget must be above 0 seconds"),
    ],
)
def test_bad_settings_are_named(table, tmp_path, options, message):
    with pytest.raises(InputError) as refusal:
        floodline.train(table, tmp_path / "model", **LABELS, **options)
    assert message in str(refusal.value)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"trees = ", "not valid TOML"),
        ("a = 1".encode("utf-16"), "not UTF-8"),
        (b"a-b = 1\nA_B = 2", "twice"),
    ],
)
def test_a_bad_settings_file_is_named(tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(InputError, match=rf"bad\.toml: .*{message}"):
        read_settings(tmp_path / "bad.toml")


def test_the_command_line_wins_over_the_file_and_a_method_may_be_compared_with_itself(table, tmp_path):
    file = tmp_path / "settings.toml"
    file.write_text(
        "\ufefftrees = 9\r\nLearning-Rate = 0.5\r\n[boosted]\r\ntrees = 7\r\nleaves = 3\r\n", "utf-8"
    )
    arguments = f"compare {table} --label verdict --benign normal --json --settings {file} --set leaves=5"
    result = CliRunner().invoke(app, f"{arguments} --method boosted --method boosted:leaves=6 --trials 2")
    plain, own, *_ = json.loads(result.stdout)["methods"]
    assert plain["settings"] == {"trees": 7, "leaves": 5, "learning_rate": 0.5, "random_state": 0}
    assert (own["method"], own["settings"]["leaves"]) == ("boosted:leaves=6", 6)


def test_all_methods_with_paper_settings_and_one_that_cannot_load(table, monkeypatch):
    entries = {name: methods.METHODS[name] for name in ("boosted", *methods.BASELINES)}
    entries["absent"] = methods.MethodEntry("absent:Absent", None, "")
    for home in ("registry", "candidates"):
        monkeypatch.setattr(f"floodline.learn.methods.{home}.METHODS", entries)
    monkeypatch.setattr("floodline.learn.boosted.Boosted.paper_settings", {"trees": 6, "leaves": 3})
    boosted, absent, *_ = floodline.compare(
        table, methods="all", paper_settings=True, settings={"leaves": 4}, **LABELS
    ).outcomes
    assert (boosted.settings["trees"], boosted.settings["leaves"]) == (6, 4)
    assert 'pip install -c constraints.txt ".[train]"' in absent.failure


def test_the_terminal_shows_the_search(table, tmp_path):
    arguments = (
        f"train {table} --label verdict --benign normal -o {tmp_path / 'model'} --set trees=8 --trials 3"
    )
    assert "tpe, 3 trials in" in CliRunner().invoke(app, arguments).stdout


def test_methods_are_listed_without_their_libraries_and_one_shows_its_settings():
    program = "import sys; sys.modules |= dict.fromkeys(['torch', 'sklearn']); import floodline.__main__"
    listed = subprocess.run(
        [sys.executable, "-c", program, "methods"], capture_output=True, text=True, check=True
    )
    assert all(name in listed.stdout for name in methods.METHODS)
    (boosted,) = json.loads(CliRunner().invoke(app, "methods boosted --json").stdout)["methods"]
    searched = {each["name"]: each["searched"] for each in boosted["settings"]}
    assert searched["leaves"] == {"low": 4, "high": 64, "log": True}
    assert "4 to 64, log" in CliRunner().invoke(app, "methods boosted").stdout
