"""The shipped judge on real programs and real routers' records, and on whole simulated providers."""

import pytest

import floodline
from floodline.detection.vectors import CONNECTED_VECTORS
from judge.networks import UNDECIDED
from judge.providers import VIEWS, flood_trial, quiet_trial
from tests.needs import program, real_data


@pytest.fixture(scope="module")
def lab_trials():
    return floodline.assess(real_data("lab.tsv"), lenses=["whole", "inbound", "sampled"]).trials


def test_ordinary_programs_raise_nothing_whole_and_nothing_that_matters_in_a_lesser_view(lab_trials):
    false = [(trial.lens, each.severity) for trial in lab_trials for each in trial.false_incidents]
    assert len(lab_trials) == 3 * 26
    assert [each for each in false if each[0] == "whole" or each[1] != "minor"] == []


def test_packet_floods_of_real_tools_are_named_in_every_view(lab_trials):
    outcomes = {
        (trial.recording.path.name, trial.lens): finding.outcome
        for trial in lab_trials
        for finding in trial.findings
        if finding.flood.vectors[0] not in CONNECTED_VECTORS
    }
    assert outcomes and outcomes == dict.fromkeys(outcomes, "found")


@pytest.mark.parametrize(
    ("name", "kind"),
    [("dead-host", "outage"), ("server-restart", "outage"), ("port-scan", "scan"), ("ping-sweep", "scan")],
)
def test_simpler_causes_are_observed(name, kind):
    assert {each.kind for each in floodline.detect(real_data(f"lab/{name}.pcap.zst")).observations} == {kind}


def test_real_routers_records_give_their_floods_and_little_else():
    program("nfdump")
    trials = floodline.assess(real_data("telemetry.tsv"), lenses="whole", ignore=UNDECIDED).trials
    assert len(trials) == 4
    for trial in trials:
        missed = [each for each in trial.findings if each.outcome != "found"]
        assert len(missed) <= len(trial.findings) // 6
        assert sum(each.severity != "minor" for each in trial.false_incidents) <= len(trial.findings) // 6


@pytest.mark.parametrize(("protocol", "directions"), VIEWS)
def test_a_provider_that_is_met_in_mid_traffic_is_quiet(protocol, directions):
    found = quiet_trial((30_000 + directions, 20_000, 400, protocol, directions))
    assert [each.target for each in found if each.severity != "minor"] == []


@pytest.mark.parametrize("protocol", ["NetFlow", "sFlow"])
def test_floods_of_twenty_samples_a_second_get_their_own_incidents(protocol):
    outcomes, others = flood_trial((30_010, 20_000, protocol, 1))
    assert sum(all(each[1:]) for each in outcomes) >= 27 and others == []
