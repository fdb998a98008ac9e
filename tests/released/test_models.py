"""Model files and a window table that the release wrote."""

from pathlib import Path

import polars as pl
import pytest

import floodline
from floodline.scenarios import stage, write
from tests.sensor.running import sensor, until

WINDOW_MODEL, FLOW_MODEL, TABLE = (
    Path(__file__).with_name(name) for name in ("windows.floodline", "flows.floodline", "windows.parquet")
)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """A capture and its labels."""
    capture = tmp_path_factory.mktemp("scene") / "flood.pcap"
    return capture, write(stage("syn-flood", seed=0, budget=8000), capture)


@pytest.mark.parametrize("model", [WINDOW_MODEL, FLOW_MODEL])
def test_a_model_detects(model, scene):
    capture, labels = scene
    targets = {str(each.target.network_address) for each in floodline.detect(capture, model=model).incidents}
    assert targets == {target.partition("/")[0] for target in pl.read_csv(labels)["target"]}


@pytest.mark.parametrize(("model", "measure"), [(WINDOW_MODEL, "windows"), (FLOW_MODEL, "flows")])
def test_a_model_is_evaluated_on_and_scores_todays_tables(model, measure, scene, tmp_path):
    rows = getattr(floodline, measure)(scene[0], table := tmp_path / "table.csv", labels=scene[1])
    assert floodline.evaluate(model, table).assessment.metrics.recall > 0.8
    assert floodline.score(model, table, tmp_path / "scores.csv").rows == rows


def test_a_sensor_keeps_a_users_model(tmp_path, state):
    with sensor(tmp_path, "--model", WINDOW_MODEL) as running, running.exporting_a_flood():
        until(lambda: f"the settings name the model {WINDOW_MODEL}" in running.notes())
        assert running.process.poll() is None
    assert "refitted" not in running.notes()


def test_a_table_is_evaluated_on_and_trains(tmp_path):
    assert floodline.evaluate(WINDOW_MODEL, TABLE).assessment.metrics.accuracy > 0.9
    trained = floodline.train(TABLE, tmp_path / "model").manifest
    assert (trained.feature_version, trained.columns) == (1, tuple(pl.read_parquet(TABLE).columns[5:-1]))
