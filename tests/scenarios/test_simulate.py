"""The public function and its command."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from floodline import InputError, simulate
from floodline.scenarios import ATTACKS, ORDINARY
from tests.scenarios.readers import decoded

SMALL = {"pps": 500, "seconds": 2, "ramp": 0, "shape": "steady", "background": []}


def command(*arguments):
    line = [sys.executable, "-m", "floodline", "simulate", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True)


def test_the_command_writes_what_the_function_does(tmp_path):
    options = "--seed 3 --ipv6 --pps 500 --seconds 2 --ramp 0 --shape steady --background none --one-way"
    result = command("syn-flood", "-o", tmp_path / "a.pcap", *options.split())
    written = simulate("syn-flood", tmp_path / "b.pcap", seed=3, ipv6=True, one_way=True, **SMALL)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "a.pcap").read_bytes() == written.path.read_bytes()
    assert (tmp_path / "a.labels.csv").read_text() == written.labels_path.read_text()
    assert written.packets == len(decoded(written.path))


def test_the_list_and_the_manual_name_every_scenario():
    listed, manual = (
        command("--list").stdout.split(),
        (Path(__file__).parents[2] / "docs/simulator.md").read_text(),
    )
    for name in [*ATTACKS, *ORDINARY]:
        assert name in listed
        assert f"`{re.sub(r'.*-amplification', 'amplification', name)}`" in manual


def test_ordinary_traffic_has_a_header_for_labels(tmp_path):
    assert (
        simulate("web-server", tmp_path / "web.pcap", **SMALL).labels_path.read_text()
        == "target,start,end,vector\n"
    )


def test_a_recording_is_moved_sped_up_and_laid_over_another(tmp_path):
    attack = simulate("udp-flood", tmp_path / "attack.pcap", **SMALL)
    usual = simulate("ntp-server", tmp_path / "usual.pcap", target="203.0.113.1", one_way=True, **SMALL)
    both = simulate(
        attack.path, tmp_path / "both.pcap", over=[usual.path], target="2001:db8::7", speed=4, delay=1
    )
    (label,) = both.labels
    assert (str(label.target), label.vector) == ("2001:db8::7/128", "udp-flood")
    assert (label.start, label.end) == pytest.approx((1, 1.5), abs=0.02)
    assert both.packets == attack.packets + usual.packets
    assert (decoded(both.path)["destination_low"] == 7).sum() == 1000 + usual.packets


def test_a_scenario_aims_at_the_recording_beneath_it(tmp_path):
    usual = simulate("ntp-server", tmp_path / "usual.pcap", target="203.0.113.1", **SMALL)
    both = simulate("syn-flood", tmp_path / "both.pcap", over=[usual.path], delay=1, start_at=0.5, **SMALL)
    assert str(both.labels[0].target) == "203.0.113.1/32"
    assert both.labels[0].start == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        ("syn-flod", {}, "did you mean syn-flood"),
        ("missing.pcap", {}, "no such scenario or capture file"),
        ("syn-flood", {"pps": -1}, "pps must be between"),
        ("syn-flood", {"seconds": float("nan")}, "seconds must be between"),
        ("syn-flood", {"pps": 1e6, "seconds": 3600}, "at most 50,000,000 packets"),
        ("syn-flood", {"seed": -1}, "seed must be between"),
        ("syn-flood", {"rate": 5}, "rate is not a knob"),
        ("syn-flood", {"target": "example.com"}, "not an address"),
        ("syn-flood", {"target": "192.0.2.1", "ipv6": True}, "is IPv4"),
        ("syn-flood", {"background": ["udp-flood"]}, "background must be one of"),
        ("syn-flood", {"vectors": ["udp-flood"]}, "only to carpet"),
        ("syn-flood", {"tunnel": "ssh"}, "tunnel must be one of"),
        ("syn-flood", {"speed": 0}, "speed must be between"),
        ("syn-flood", {"delay": -1, "background": ["web-server"]}, "delay must be between"),
        ("syn-flood", {"sample": 0}, "sample must be between"),
        ("syn-flood", {"start_at": 1000}, "no packet is left"),
        ("syn-flood", {"over": ["missing.pcap"]}, "missing.pcap"),
        ("demo", {"pps": 5}, "demo is fixed"),
    ],
)
def test_bad_input_is_explained_and_writes_nothing(scenario, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        simulate(scenario, tmp_path / "out.pcap", **options)
    assert not list(tmp_path.iterdir())


def test_a_recording_is_never_overwritten(tmp_path):
    path = simulate("udp-flood", tmp_path / "attack.pcap", **SMALL).path
    before = path.read_bytes()
    for scenario, over in ((path, []), ("syn-flood", [path]), (tmp_path, [])):
        with pytest.raises(InputError, match="would change the input"):
            simulate(scenario, path, over=over)
    assert path.read_bytes() == before
