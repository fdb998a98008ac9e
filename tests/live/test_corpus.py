"""The recorded corpus is what its recipes and tables say."""

from ipaddress import ip_network

import numpy as np
import pytest

from floodline.traffic.addresses import within
from judge import recordings
from testbed.corpus.network import REMOTE
from testbed.corpus.recipes import SETS
from testbed.corpus.recording import LOADS
from tests.needs import real_data


def towards(scene):
    return scene.one_way().rows


@pytest.mark.parametrize("set_name", SETS)
def test_every_recipe_is_recorded_and_listed(set_name):
    listed = recordings.testbed_recordings(set_name)
    expected = {recipe.name: recipe.vector for recipe in SETS[set_name]}
    expected |= dict.fromkeys(LOADS if set_name == "train" else ())
    assert {recording.name: recording.vector for recording in listed} == expected
    assert {recording.path for recording in listed} == set((recordings.TESTBED_CORPUS / set_name).iterdir())
    assert {recording.may_train for recording in listed} == {set_name == "train"}


def test_a_flood_is_labelled_from_its_onset():
    floods = [recording for recording in recordings.testbed_recordings("train") if recording.vector]
    assert floods
    for flood in floods:
        [label], rows = flood.scene().labels, towards(flood.scene())
        per_second = np.histogram(rows["time"], label.start + np.arange(-2, 3))[0]
        assert 3 * per_second[:2].max() < per_second[2:].min(), flood.name
        assert within(rows["source_high"], rows["source_low"], REMOTE).all()


def test_a_range_does_not_give_the_labs_attackers_away():
    real_data()
    named = {recording.name: recording for recording in recordings.lab_recordings()}
    scene = named["ack-forged"].scene()
    rows, [label] = towards(scene), scene.labels
    assert (label.start, round(label.end)) == (8, 27)
    in_range = within(rows["source_high"], rows["source_low"], ip_network("198.19.0.0/16"))
    before = rows["time"] < label.start
    assert in_range[before].mean() == pytest.approx(in_range[~before].mean(), abs=0.2)
    assert len(towards(named["outgoing-forged"].scene())) > 1000  # its target is in the clients' range
