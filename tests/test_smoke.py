"""One pass through each library that Floodline depends on. `make lowest` runs it on their oldest versions."""

import json
import subprocess
import sys

import numpy as np
import pytest
from typer.main import get_command
from typer.testing import CliRunner
from xopen import xopen

from floodline.cli import app
from floodline.learn.export.graphs import chained
from floodline.learn.papers.sbgc_vit.heads import RandomForest
from floodline.model.graph import Session


def run(*arguments):
    done = subprocess.run([sys.executable, "-m", "floodline", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("command", get_command(app).commands)
def test_each_command_has_help_and_refuses_an_unknown_option(command):
    helped, refused = (CliRunner().invoke(app, [command, option]) for option in ("--help", "--unknown"))
    assert (helped.exit_code, refused.exit_code) == (0, 2)
    assert "Usage" in helped.output


def test_from_a_packed_capture_to_a_report_and_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(
        "simulate",
        "syn-flood",
        "-o",
        "a.pcap",
        "--seed=1",
        "--pps=2000",
        "--seconds=2",
        "--background=web-server",
        "--delay=6",
    )
    with xopen("a.pcap.zst", "wb", threads=0) as packed:
        packed.write((tmp_path / "a.pcap").read_bytes())
    (incident,) = json.loads(run("detect", "a.pcap.zst", "--json", "--report=a.html"))["incidents"]
    assert incident["vectors"][0]["name"] == "syn-flood"
    assert "syn-flood" in (tmp_path / "a.html").read_text(encoding="utf-8")
    run("flows", "a.pcap", "--labels=a.labels.csv", "-o", "a.parquet")
    run("train", "a.parquet", "-o", "a.floodline")
    assert json.loads(run("evaluate", "a.floodline", "a.parquet", "--json"))["metrics"]["accuracy"] > 0.9


def test_a_converted_forest_can_be_joined_to_another_graph():
    rows = np.random.default_rng(0).random((40, 2), np.float32)
    forest = RandomForest(trees=3).fit(rows, rows[:, 0] > 0.5)
    graph = chained(forest.graph(), forest.graph())
    assert Session(graph).run(rows) == pytest.approx(
        forest.predict_proba(forest.predict_proba(rows)), abs=1e-5
    )
