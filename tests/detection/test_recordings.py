"""The shipped judge on public recordings. `judge.evaluate` also scores a judge that never saw them."""

import pytest

import floodline
from judge.evaluate import is_right
from judge.recordings import listed, merged
from judge.trials import FAST_FLOODS, incidents_in, overlay_trial
from tests.needs import program, real_data


@pytest.fixture(scope="module")
def recordings():
    real_data()
    return {each.name: each for each in listed("attacks") + listed("ordinary")}


@pytest.fixture(scope="module")
def ordinary(recordings):
    found = [each for each in recordings.values() if not each.vector]
    assert found
    return found


def test_each_required_attack_is_one_incident_with_its_target_and_vector(recordings):
    required = [each for each in recordings.values() if each.is_required]
    assert required
    assert [each.name for each in required if not is_right(each, floodline.detect(each.path).incidents)] == []


def test_ordinary_recordings_are_quiet(ordinary):
    assert [each.name for each in ordinary if floodline.detect(each.path).incidents] == []


def test_they_stay_quiet_at_twenty_times_their_speed(ordinary):
    assert [each.name for each in ordinary if incidents_in(each.scene().at_speed(20))] == []


@pytest.mark.parametrize("speed", [1, 20])
def test_they_stay_quiet_merged_behind_one_address(ordinary, speed):
    assert incidents_in(merged(ordinary).at_speed(speed)) == ()


@pytest.mark.parametrize("flood", FAST_FLOODS)
@pytest.mark.parametrize(
    ("background", "delay"),
    [("visakhsuku-normal", 3.33), ("compactor-nsd-live", 20.07), ("ndpi-ipsec_isakmp_esp", 0)],
)
def test_a_flood_over_ordinary_traffic_is_found_quickly_and_filtered_narrowly(
    recordings, flood, background, delay
):
    program("tcpdump")
    trial = overlay_trial(recordings[flood], recordings[background], delay)
    assert trial.seconds <= 0.3 + 1e-6
    assert trial.attack >= 0.95
    assert max(trial.ordinary, trial.connections) <= 0.01


def test_the_evidence_names_what_dns_was_asked_for(recordings):
    [incident] = floodline.detect(recordings["dns-fragmented"].path).incidents
    assert "The name asked for is pizzaseo.com" in incident.evidence
