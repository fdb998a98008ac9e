import json
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from ipaddress import ip_network

import numpy as np
import pytest

import floodline
from floodline.assessment import lenses
from floodline.assessment.lenses import USUAL_LENSES, Lens
from floodline.assessment.matching import Expected, match
from floodline.assessment.recordings import LabelledFlood
from floodline.detection.results import Vector
from floodline.offline.inputs import Traffic
from floodline.traffic.lenses import Exporter, exported
from floodline.traffic.record import InputSummary, joined
from floodline.traffic.reports import as_batch
from tests.logs.reports import connections, write_zeek


def run(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "floodline", *map(str, arguments)], capture_output=True, text=True
    )
    return done.returncode, done.stdout, done.stderr


class Blind:
    threshold = 0.5

    def __call__(self, meter, tick):
        return np.zeros(len(tick.windows))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    knobs = {"pps": 8000, "seconds": 4, "background": ["dns-server"], "delay": 6, "ramp": 0}
    floodline.simulate("ntp-amplification", folder / "flood.pcap", **knobs)
    (folder / "labelled.tsv").write_text("file\tlabels\nflood.pcap\tflood.labels.csv\n")
    (folder / "mislabelled.tsv").write_text(
        "file\ttarget\tvector\nflood.pcap\t192.0.2.10\tsyn-flood\nflood.pcap\t192.0.2.99\tudp-flood\n"
    )
    return folder


@pytest.fixture(scope="module")
def assessment(folder):
    return floodline.assess(folder / "labelled.tsv")


def test_a_plain_flood_is_found_through_every_lens(assessment):
    assert tuple(assessment.scores) == USUAL_LENSES
    for score in assessment.scores.values():
        assert (score.floods, score.found, sum(score.false_incidents.values())) == (1, 1, 0)


def test_each_lens_takes_away_what_it_should(assessment):
    trials = {trial.lens: trial for trial in assessment.trials}
    samples, delays = (
        {lens: getattr(trial.findings[0], name) for lens, trial in trials.items()}
        for name in ("samples", "delay_seconds")
    )
    assert samples["inbound"] == samples["whole"] > 20_000
    assert samples["sampled"] == pytest.approx(samples["whole"] / 100, rel=0.25)
    assert delays["whole"] < 1
    assert 15 <= delays["records"] <= 22  # the exporter's inactive timeout
    assert 0 < trials["midway"].seconds < trials["whole"].seconds


def test_lenses_are_seeded_and_processes_change_nothing(folder):
    lists = [folder / "labelled.tsv", folder / "mislabelled.tsv"]
    alone, spread, other = (
        floodline.assess(lists, lenses="sampled-midway", **options)
        for options in ({}, {"jobs": 2}, {"seed": 1})
    )
    assert alone == spread
    assert alone.trials != other.trials


@pytest.mark.parametrize("judge", [Blind(), Blind, lambda: Blind()])
def test_any_judge_can_be_scored(folder, judge):
    score = floodline.assess(folder / "labelled.tsv", judge=judge, novelty=False, lenses="whole").scores[
        "whole"
    ]
    assert (score.reached_judge, score.floods, score.found) == (1, 1, 0)


def test_the_command_names_each_mistake(folder):
    status, text, _ = run("assess", folder / "mislabelled.tsv", "--lens", "whole")
    assert status == 0
    assert "flood.pcap, whole: syn-flood on 192.0.2.10 was reported as major ntp-amplification" in text
    assert "udp-flood on 192.0.2.99 was missed, with 0 packets seen" in text
    assert "ntp-amplification on 192.0.2.10" in text.split("False incidents")[1]


def test_a_log_gets_the_lenses_that_suit_it_and_a_bad_file_spoils_nothing(folder, tmp_path):
    floodline.simulate("web-server", tmp_path / "web.pcap", seconds=2, pps=200)
    write_zeek(connections(tmp_path / "web.pcap"), tmp_path / "conn.log")
    (tmp_path / "bad.pcap").write_bytes((folder / "flood.pcap").read_bytes()[:30])
    (tmp_path / "list.tsv").write_text("file\nbad.pcap\nconn.log\n")
    status, output, errors = run("assess", tmp_path / "list.tsv", "--json")
    assert (status, list(json.loads(output)["lenses"])) == (2, ["whole", "inbound", "midway"])
    assert "bad.pcap" in errors


def test_false_incidents_are_counted_by_the_hour(folder):
    assessment = floodline.assess(folder / "mislabelled.tsv", lenses="whole")
    seconds = sum(trial.seconds for trial in assessment.trials)
    assert 20 <= seconds < 60
    assert assessment.scores["whole"].false_per_hour == pytest.approx(
        {"minor": 0, "major": 3600 / seconds, "critical": 0}
    )
    ignoring = floodline.assess(folder / "mislabelled.tsv", lenses="whole", ignore="192.0.2.0/24")
    assert not any(trial.false_incidents for trial in ignoring.trials)


@pytest.mark.parametrize(
    ("target", "named", "vector", "flood_starts", "outcome", "is_false"),
    [
        ("192.0.2.10", "192.0.2.10", "ntp-amplification", 0, "found", False),
        ("192.0.2.10", "192.0.2.10", "udp-flood", 0, "wrong-vector", False),
        ("192.0.2.10", "192.0.0.0/16", "ntp-amplification", 0, "wrong-target", False),
        ("192.0.2.10", "192.0.0.0/16", "ack-flood", 0, "missed", True),
        ("192.0.2.10", "192.0.2.10", "ntp-amplification", 3, "missed", True),  # raised before the flood
        ("192.0.2.10", "192.0.2.10", "ntp-amplification", -100, "missed", True),
        ("192.0.2.0/24", "192.0.2.0/25", "ntp-amplification", 0, "found", False),
        ("192.0.2.0/24", "192.0.2.10", "ntp-amplification", 0, "wrong-target", False),
    ],
)
def test_what_counts_as_found(assessment, target, named, vector, flood_starts, outcome, is_false):
    incident = assessment.trials[0].findings[0].incident
    incident = replace(incident, target=ip_network(named), vectors=(Vector(vector, 1),))
    start = (incident.detected + timedelta(seconds=flood_starts)).timestamp()
    expected = Expected(LabelledFlood(ip_network(target), ("amplification",)), start, start + 10)
    [finding], false = match([expected], [incident], (), 0)
    assert (finding.outcome, bool(false)) == (outcome, is_false)


def test_records_made_in_parts_are_those_made_at_once(folder, monkeypatch):
    monkeypatch.setattr(lenses, "_ROWS_AT_A_TIME", 5000)
    batches = list(Traffic([folder / "flood.pcap"]).batches(InputSummary()))
    at_once = as_batch(exported(joined([batch.rows for batch in batches]), Exporter())).rows
    in_parts = joined([batch.rows for batch in lenses.exported_batches(batches)])
    assert (np.diff(in_parts["time"]) >= 0).all()
    assert sorted(in_parts.tolist()) == sorted(at_once.tolist())


def test_lenses_are_joined_by_name():
    assert Lens.named("records-sampled:1000-inbound").name == "inbound-sampled:1000-records"
    for name in "sampled:0", "outbound", "":
        with pytest.raises(floodline.InputError, match="there is no lens"):
            Lens.named(name)
