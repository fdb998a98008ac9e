"""Changes to a scene."""

from ipaddress import ip_address, ip_network

import numpy as np
import pytest

from floodline.scenarios import generate, load_recording, overlay, write
from floodline.traffic.addresses import address_of
from floodline.traffic.record import ICMP, ICMPV6
from tests.scenarios.readers import assert_same, decoded


def flood(**knobs):
    return generate(
        "udp-flood", pps=1000, seconds=4, ramp=0, shape="steady", sources=50, victim="refuses", **knobs
    )


def addresses(scene):
    ends = (
        zip(scene.rows[f"{end}_high"], scene.rows[f"{end}_low"], strict=True)
        for end in ("source", "destination")
    )
    return {address_of(*pair) for pairs in ends for pair in set(pairs)}


def test_labels_follow_changes_of_time():
    scene = flood().at_speed(2).delayed(10)
    assert (scene.labels[0].start, scene.labels[0].end) == pytest.approx((10, 12), abs=0.01)
    part = scene.cropped(11, 11.5)
    assert (part.labels[0].start, part.labels[0].end, part.seconds) == pytest.approx((0, 0.5, 0.5), abs=0.01)
    assert scene.cropped(0, 9).labels == ()


def test_one_way_and_sampled_keep_their_share():
    scene = flood()
    assert len(scene) > len(scene.one_way()) == 4000
    assert len(scene.one_way().sampled(10)) == pytest.approx(400, rel=0.2)


@pytest.mark.parametrize("ipv6", [False, True])
@pytest.mark.parametrize("target", ["203.0.113.5", "2001:db8:5::5"])
def test_moved_scenes_share_the_target_alone(ipv6, target, tmp_path):
    scene = flood(ipv6=ipv6)
    first, second = scene.moved(target, salt=1), scene.moved(target, salt=2)
    assert addresses(first) & addresses(second) == {ip_address(target)}
    assert len(addresses(first)) == len(addresses(scene))
    assert first.labels[0].target == ip_network(target)
    assert len(first.one_way()) == 4000
    assert (ICMPV6 if ":" in target else ICMP) in first.rows["protocol"]
    write(first, tmp_path / "moved.pcap")
    assert_same(decoded(tmp_path / "moved.pcap"), first.rows)


def test_a_host_at_the_new_address_makes_way():
    scene = flood()
    taken = min(addresses(scene) - {ip_address("192.0.2.10")})
    assert addresses(scene.moved(taken)) == addresses(scene)
    assert len(scene.moved(taken).one_way()) == 4000


def test_long_gaps_in_a_recording_are_closed(tmp_path):
    write(overlay(flood(), flood().delayed(3600), flood().delayed(3630)), tmp_path / "gaps.pcap")
    scene = load_recording(tmp_path / "gaps.pcap")
    assert scene.targets == (ip_network("192.0.2.10"),)
    assert sorted(np.diff(scene.rows["time"]))[-2:] == pytest.approx([1, 26], abs=0.05)
