import json
import shutil
import subprocess
import sys
import zipfile

import pytest

import floodline
from floodline.errors import InputError
from floodline.feedback.models import model_in_force
from floodline.model.file import MANIFEST_MEMBER, load_model
from floodline.offline.inputs import Traffic
from floodline.traffic.record import InputSummary
from judge.evaluate import is_right
from judge.recordings import listed
from tests.feedback.site import Site, at
from tests.feedback.traffic import everyday, load_test
from tests.needs import real_data
from tests.plain_traffic import Net, verdicts
from tests.sensor.running import sensor, until


@pytest.fixture(scope="module")
def corrected(tmp_path_factory, standard):
    """A site after one false alarm, one mark and one retraining."""
    site, net = Site(tmp_path_factory.mktemp("corrected"), standard), Net()
    [alarm] = site.sees(everyday(net, 0, 50), load_test(net, 20, 30))
    floodline.mark(alarm.id[:6], False, state=site.folder)
    result = floodline.retrain(promote=True, state=site.folder)
    assert result.objections == ()
    assert result.marks[0].after < result.marks[0].before
    return site


@pytest.fixture
def copy(corrected, tmp_path):
    return Site(shutil.copytree(corrected.folder, tmp_path / "copy"))


@pytest.mark.parametrize(("pps", "start"), [(5000, 108.03), (6500, 125.57)])
def test_a_recurring_false_alarm_is_gone_and_a_rollback_brings_it_back(copy, net, pps, start):
    again = everyday(net, 100, start + 6), load_test(net, start, start + 6, pps)
    assert copy.sees(*again) == []
    assert floodline.rollback(state=copy.folder) is None
    assert len(copy.sees(*again)) == 1
    with pytest.raises(InputError, match="no model has been promoted"):
        floodline.rollback(state=copy.folder)


FLOODS = {
    "from many sources": (1, lambda net: net.syn_flood(5000, 108, 112, 1)),
    "much faster": (1, lambda net: load_test(net, 108, 112, pps=15_000)),
    "on another host": (2, lambda net: load_test(net, 108, 112, host=2)),
}


@pytest.mark.parametrize("name", FLOODS)
def test_a_flood_much_like_the_false_alarm_is_still_found(copy, net, name):
    host, flood = FLOODS[name]
    assert verdicts(copy.sees(everyday(net, 100, 112), flood(net))) == [(net.prefix(host), {"syn-flood"})]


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
        return everyday(net, start, start + 60), net.queries(900, start + 20, start + 32, 7, 7777, clients=30)

    assert site.sees(*traffic(0)) == []
    floodline.mark(missed=net.prefix(7), start=at(20), end=at(32), state=site.folder)
    assert floodline.retrain(promote=True, state=site.folder).objections == ()
    assert [each.target for each in site.sees(*traffic(100.04))] == [net.prefix(7)]


def test_a_real_flood_marked_false_is_refused(site):
    real_data()
    [path] = (each.path for each in listed("attacks") if each.name == "syn-spoofed")
    [flood] = site.sees_batches(Traffic([path]).batches(InputSummary(), None))
    floodline.mark(flood.id, False, state=site.folder)
    result = floodline.retrain(promote=True, state=site.folder)
    assert any("plain flood" in each for each in result.objections)
    assert model_in_force(site.folder) is None


def test_what_looks_like_a_plain_flood_is_learned_from_its_second_mark(site, net):
    def traffic(start):
        return everyday(net, start, start + 30), net.syn_flood(5000, start + 20, start + 28, 1)

    for start, is_learned in (0, False), (100, True):
        [alarm] = site.sees(*traffic(start))
        floodline.mark(alarm.id, False, state=site.folder)
        assert bool(floodline.retrain(promote=True, state=site.folder).promoted) == is_learned
    assert site.sees(*traffic(200)) == []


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
        with running.exporting_a_flood():
            flood = until(lambda: running.events("start"), 20)[0]
            until(lambda: floodline.mark(flood["id"], True, state=state).windows, 20)
        floodline.rollback(state=state)
        until(lambda: "Now judging with the shipped judge" in running.notes(), 20)
    assert floodline.marks(state=state)[0].windows  # after kill -9


def test_a_real_flood_within_a_longer_false_alarm_is_not_learned_away(site, net):
    traffic = everyday(net, 0, 60), load_test(net, 15, 55), net.udp_flood(5000, 20, 26, 1)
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
    flood = net.syn_flood(60_000, 18, 21, 1)
    [both] = site.sees(everyday(net, 0, 30), load_test(net, 15, 30), flood)
    floodline.mark(both.id, False, state=site.folder)
    result = floodline.retrain(promote=True, state=site.folder)
    assert any("plain flood" in each for each in result.objections), result


@pytest.mark.parametrize("change", [{"target": "a host"}, {"points": 4000}])
def test_a_file_whose_scope_is_damaged_is_refused(corrected, tmp_path, change):
    with (
        zipfile.ZipFile(model_in_force(corrected.folder)) as whole,
        zipfile.ZipFile(tmp_path / "m", "w") as bad,
    ):
        manifest = json.loads(whole.read(MANIFEST_MEMBER))
        manifest["correction"]["scopes"][0] |= change
        for name in whole.namelist():
            bad.writestr(name, json.dumps(manifest) if name == MANIFEST_MEMBER else whole.read(name))
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path / "m")
