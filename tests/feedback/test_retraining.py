import json
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing

import numpy as np
import onnx
import pytest

import floodline
from floodline.api.inputs import Traffic
from floodline.detection.scoring.judge import ModelJudge
from floodline.errors import InputError
from floodline.measure.schema import FEATURE_NAMES
from floodline.model.file import save_model
from floodline.sensor.feedback import Feedback
from floodline.store.models import model_in_force
from floodline.store.store import Store
from floodline.traffic.record import UDP, InputSummary
from judge.evaluate import is_right
from judge.recordings import listed
from tests.feedback.site import Site, at, download, everyday
from tests.needs import real_data
from tests.plain_traffic import Net, verdicts
from tests.sensor.running import sensor, until


@pytest.fixture(scope="module")
def corrected(tmp_path_factory, standard):
    """A site after one false alarm, one mark and one retraining."""
    site, net = Site(tmp_path_factory.mktemp("corrected"), standard), Net()
    [alarm] = site.sees(everyday(net, 0, 50), download(net, 20, 30))
    floodline.mark(alarm.id[:6], False, state=site.folder)
    result = floodline.retrain(promote=True, state=site.folder)
    assert result.objections == ()
    assert result.marks[0].after < result.marks[0].before
    return site


@pytest.fixture
def copy(corrected, tmp_path):
    return Site(shutil.copytree(corrected.folder, tmp_path / "copy"))


@pytest.mark.parametrize(("pps", "payload", "start"), [(20_000, 1200, 108.03), (26_000, 1232, 125.57)])
def test_a_recurring_false_alarm_is_gone_and_a_rollback_brings_it_back(copy, net, pps, payload, start):
    again = everyday(net, 100, start + 6), download(net, start, start + 6, pps, payload)
    assert copy.sees(*again) == []
    assert floodline.rollback(state=copy.folder) is None
    assert len(copy.sees(*again)) == 1
    with pytest.raises(InputError, match="no model has been promoted"):
        floodline.rollback(state=copy.folder)


def test_a_flood_on_the_same_host_is_still_found(copy, net):
    found = copy.sees(everyday(net, 100, 112), net.udp_flood(20_000, 108, 112, 1, payload=1200))
    assert verdicts(found) == [(net.prefix(1), {"udp-flood"})]


def test_the_required_recordings_are_still_found(corrected):
    real_data()
    model, required = (
        model_in_force(corrected.folder),
        [each for each in listed("attacks") if each.is_required],
    )
    assert len(required) == 9
    for each in required:
        assert is_right(each, floodline.detect(each.path, model=model).incidents), each.name


def test_the_same_marks_earn_no_second_promotion(copy):
    result = floodline.retrain(promote=True, state=copy.folder)
    assert not result.promoted
    assert "not clearly better" in result.objections[0]


def test_a_missed_attack_is_learned(site, net):
    def traffic(start):
        return everyday(net, start, start + 60), net.visits(600, start + 20, start + 32, 1, clients=3)

    assert site.sees(*traffic(0)) == []
    floodline.mark(missed=net.prefix(1), start=at(20), end=at(32), vector="http-flood", state=site.folder)
    assert floodline.retrain(promote=True, state=site.folder).objections == ()
    assert [each.target for each in site.sees(*traffic(100.04))] == [net.prefix(1)]


@pytest.mark.parametrize("name", ["syn-spoofed", "syn-loopback"])
def test_a_real_flood_marked_false_is_refused(site, name):
    real_data()
    [path] = (each.path for each in listed("attacks") if each.name == name)
    [flood] = site.sees_batches(Traffic([path]).batches(InputSummary(), None))
    floodline.mark(flood.id, False, state=site.folder)
    result = floodline.retrain(promote=True, state=site.folder)
    assert any("plain flood" in each for each in result.objections)
    assert model_in_force(site.folder) is None


@pytest.mark.parametrize(("host", "vector"), [(1, "http-flood"), (4, None)])
def test_ordinary_traffic_marked_as_an_attack_is_refused(site, net, host, vector):
    site.sees(everyday(net, 0, 120))
    floodline.mark(missed=net.prefix(host), start=at(20), end=at(50), vector=vector, state=site.folder)
    result = floodline.retrain(promote=True, state=site.folder)
    assert result.marks[0].cases
    assert any("not clearly better" in each or "ordinary traffic:" in each for each in result.objections)
    assert model_in_force(site.folder) is None


def test_another_method_makes_a_candidate_and_a_refusal_has_a_status(copy):
    command = ["retrain", "--method", "nb", "--promote", "--json", "--state", copy.folder]
    done = subprocess.run([sys.executable, "-m", "floodline", *command], capture_output=True, text=True)
    result = json.loads(done.stdout)
    assert (done.returncode, result["method"], result["promoted"]) == (1, "nb", None)


def test_a_running_sensor_swaps_and_goes_back(copy, tmp_path):
    floodline.rollback(state=copy.folder)
    shutil.copytree(copy.folder, state := tmp_path / "state")
    with sensor(tmp_path) as running:
        assert floodline.retrain(promote=True, state=state).promoted
        until(lambda: "Now judging with model-1.floodline" in running.notes(), 20)
        with running.told_of_a_flood():
            flood = until(lambda: running.events("start"), 20)[0]
            until(lambda: floodline.mark(flood["id"], True, state=state).windows, 20)
        floodline.rollback(state=state)
        until(lambda: "Now judging with the shipped judge" in running.notes(), 20)
    assert floodline.marks(state=state)[0].windows  # after kill -9


def test_a_real_flood_within_a_longer_false_alarm_is_not_learned_away(site, net):
    traffic = everyday(net, 0, 60), download(net, 15, 55), net.syn_flood(5000, 20, 26, 1)
    [both] = site.sees(*traffic)
    floodline.mark(both.id, False, state=site.folder)
    result = floodline.retrain(promote=True, state=site.folder)
    assert any("plain flood" in each for each in result.objections), result


def test_a_model_that_no_longer_loads_can_be_replaced(copy):
    model_in_force(copy.folder).write_bytes(b"damaged")
    result = floodline.retrain(promote=True, state=copy.folder)
    assert result.promoted.name == "model-2.floodline"
    assert "compared with the shipped judge" in result.notes[0]


def test_a_short_flood_of_the_false_alarms_own_kind_is_not_learned_away(site, net):
    flood = net.inbound(net.times(60_000, 18, 21), 50, 1, UDP, (4000, 80), 18)
    [both] = site.sees(everyday(net, 0, 30), download(net, 15, 30), flood)
    floodline.mark(both.id, False, state=site.folder)
    result = floodline.retrain(promote=True, state=site.folder)
    assert any("plain flood" in each for each in result.objections), result


def test_a_false_alarm_that_the_judge_is_briefly_certain_of_is_learned(site, net):
    [alarm] = site.sees(everyday(net, 0, 32), download(net, 20, 32, 8000, 1000))
    floodline.mark(alarm.id, False, state=site.folder)
    assert floodline.retrain(promote=True, state=site.folder).objections == ()


def test_a_model_with_the_judge_of_an_earlier_version_is_a_trouble_until_it_is_replaced(copy, monkeypatch):
    def troubles():
        with ExitStack() as cleanup:
            feedback = Feedback(copy.folder, cleanup.enter_context(closing(Store(copy.folder))), cleanup)
            feedback.in_force(None, (ModelJudge(), None))
            assert feedback.model_name == model_in_force(copy.folder).name
            return list(feedback.health().troubles.values())

    assert troubles() == []
    shipped, upgraded, rows = ModelJudge().model, copy.folder / "new", np.zeros((1, len(FEATURE_NAMES)))
    graph = onnx.load_from_string(shipped.predictor.graph)
    graph.doc_string = "the next version"
    save_model(
        upgraded, shipped.manifest, graph.SerializeToString(), rows=rows, expected=shipped.probabilities(rows)
    )
    monkeypatch.setattr("floodline.detection.judge.SHIPPED_JUDGE", upgraded)
    [trouble] = troubles()
    assert "model-1.floodline" in trouble and "retrain --promote" in trouble
    assert floodline.retrain(promote=True, state=copy.folder).promoted
    assert troubles() == []
