"""A sequence model sees the same steps in training, in `score` and in `detect`."""

import numpy as np
import polars as pl
import pytest

import floodline
from floodline.detection.detector import Detector
from floodline.detection.scoring.judge import ModelJudge
from floodline.model.file import load_model
from floodline.scenarios import stage, write
from floodline.traffic.captures import read_captures
from floodline.traffic.record import InputSummary

QUICK = {"method": "attention-gru", "trials": 0, "settings": {"epochs": 8, "batch_size": 32}}


def scene(folder, name, seed):
    knobs = {
        "pps": 2000,
        "seconds": 4,
        "ramp": 0,
        "shape": "steady",
        "background": ["web-server"],
        "delay": 6,
    }
    capture = folder / f"{name}{seed}.pcap"
    return capture, write(stage(name, seed=seed, budget=20_000, **knobs), capture)


def test_a_judge_of_sequences_gets_in_detect_what_the_table_gave_it(tmp_path):
    for seed in range(12):
        capture, labels = scene(tmp_path, "syn-flood", seed)
        floodline.windows(capture, tmp_path / f"{seed}.parquet", labels=labels)
    model = floodline.train(sorted(tmp_path.glob("*.parquet")), tmp_path / "judge", **QUICK).model
    assert load_model(model).manifest.sequence_length == 16
    capture, _ = scene(tmp_path, "syn-flood", 99)
    assert [each.vectors[0].name for each in floodline.detect(capture, model=model).incidents] == [
        "syn-flood"
    ]

    ours, live = ModelJudge(model), []

    class Unsuspecting:
        """A suspicion would ask the meter for more windows than a table holds."""

        threshold = ours.threshold

        def __call__(self, meter, tick):
            live.extend(ours(meter, tick))
            return np.zeros(len(tick.windows))

    detector = Detector(Unsuspecting())
    for batch in read_captures([capture], InputSummary()):
        detector.feed(batch)
    detector.finish()
    floodline.windows(capture, tmp_path / "new.csv")
    scored = pl.read_csv(floodline.score(model, tmp_path / "new.csv", tmp_path / "out.csv").output)
    assert scored["probability"].to_list() == pytest.approx(live, abs=1e-4)


def test_sequences_of_flows_show_what_single_rows_cannot(tmp_path):
    rng = np.random.default_rng(0)
    size, host = rng.normal(size=3000), rng.integers(3, size=3000)
    flows = pl.DataFrame(
        {"timestamp": 1_700_000_000 + np.arange(3000), "dst_ip": [f"192.0.2.{each}" for each in host]}
    )
    flows = flows.with_columns(size=size, noise=rng.normal(size=3000))
    flows = flows.with_columns(verdict=(pl.col("size").shift().over("dst_ip") > 0).cast(pl.Int8))
    flows.sample(fraction=1, shuffle=True, seed=0).write_csv(table := tmp_path / "flows.csv")
    training = floodline.train(table, tmp_path / "model", label="verdict", sequences=True, **QUICK)
    assert "latest" in training.manifest.scores.validation
    assert training.manifest.scores.metrics.accuracy > 0.85
    assert floodline.evaluate(training.model, table).assessment.metrics.accuracy > 0.85
    scored = pl.read_csv(floodline.score(training.model, table, tmp_path / "out.csv").output)
    assert (scored["attack"] == pl.read_csv(table)["verdict"]).mean() > 0.85
    with pytest.raises(floodline.InputError, match="only be split by time"):
        floodline.train(table, tmp_path / "model", label="verdict", sequences=True, split="kfold")
