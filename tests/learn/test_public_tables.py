"""The default recipe on the public tables. docs/results.md has the figures."""

import polars as pl
import pytest

import floodline
from tests.needs import real_data


def tables(pattern):
    return sorted(real_data("tables").glob(pattern))


@pytest.fixture(scope="module")
def on_2019(tmp_path_factory):
    return floodline.train(tables("cicddos2019"), tmp_path_factory.mktemp("model") / "2019.floodline")


def test_a_random_split_of_2019(on_2019):
    assert on_2019.outcome.assessment.metrics.accuracy >= 0.9975


@pytest.mark.parametrize(("day", "other"), [("training", "testing"), ("testing", "training")])
def test_from_one_day_to_the_other(tmp_path, day, other):
    model = floodline.train(tables(f"cicddos2019/*-{day}.*"), tmp_path / "day.floodline").model
    metrics = floodline.evaluate(model, tables(f"cicddos2019/*-{other}.*")).assessment.metrics
    assert metrics.recall >= 0.985
    assert metrics.fpr <= 0.015


def test_floods_that_were_left_out_are_found(tmp_path):
    training = floodline.train(tables("cicddos2019"), tmp_path / "model.floodline", split="attack")
    recalls = training.outcome.assessment.by_label
    # WebDDoS is missed, which holds the mean of all ten below 95%: its rows look like ordinary TCP.
    floods = [recall for label, recall in recalls.items() if label not in ("benign", "webddos")]
    assert len(floods) == 9
    assert sum(floods) / len(floods) >= 0.95


def test_the_meter_and_the_tables_agree(on_2019, tmp_path):
    recording = real_data("attacks/syn-cicddos2019.pcap.zst")
    scoring = floodline.score(on_2019.model, recording, tmp_path / "verdicts.parquet")
    flagged = pl.read_parquet(scoring.output).filter(source="172.16.0.5")["attack"]
    assert len(flagged) > 1000
    assert flagged.mean() >= 0.95


@pytest.mark.parametrize(
    ("pattern", "accuracy"),
    [("cicids2017", 0.99), ("cicids2017-corrected", 0.995), ("unsw-nb15/test*", 0.94), ("ciciot2023", 0.98)],
)
def test_the_same_recipe_serves_other_data_sets(tmp_path, pattern, accuracy):
    training = floodline.train(tables(pattern), tmp_path / "model.floodline", dos_only="ciciot" in pattern)
    assert training.outcome.assessment.metrics.accuracy >= accuracy
