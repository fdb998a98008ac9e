import json
import os
import subprocess
import sys
from ipaddress import ip_address
from pathlib import Path

import pytest

from floodline.config.settings import OutputSettings
from floodline.detection.document import event_document
from floodline.errors import InputError
from floodline.outputs import delivery
from floodline.outputs.files import eve_document, signature_id
from floodline.traffic.services import AMPLIFIERS
from tests.outputs.events import event, lines_of, until
from tests.views.examples import HOSTILE


def test_json_lines_get_every_event_and_eve_the_notable_ones(make_outputs, tmp_path):
    outputs = make_outputs(json_lines=tmp_path / "lines", eve=tmp_path / "eve")
    events = [event("start", evidence=(HOSTILE,)), event("update"), event("update", vectors=["ack-flood"])]
    events.append(event("end"))
    for each in events:
        outputs.publish(each)
    outputs.close(30)
    assert list(map(json.loads, lines_of(tmp_path / "lines"))) == list(map(event_document, events))
    start, change, end = map(json.loads, lines_of(tmp_path / "eve"))
    assert start["timestamp"] == "2021-05-15T14:50:40.200000+0000"
    assert (start["event_type"], start["dest_ip"], start["proto"]) == ("alert", "192.0.2.10", "UDP")
    assert (change["proto"], change["alert"]["signature"]) == ("TCP", "FLOODLINE ack-flood")
    assert end["alert"]["signature_id"] == start["alert"]["signature_id"] + 1
    assert start["flow_id"] == end["flow_id"]


def test_eve_gives_suricatas_priority_and_an_alert_at_each_rise(make_outputs, tmp_path):
    outputs = make_outputs(eve=tmp_path / "eve")
    outputs.publish(event("start", pps=46))
    for pps in 50, 2000, 3000, 30_000:
        outputs.publish(event("update", pps=pps))
    outputs.publish(event("end", pps=30_000))
    outputs.close(30)
    alerts = map(json.loads, lines_of(tmp_path / "eve"))
    assert [(each["alert"]["severity"], each["floodline"]["severity"]) for each in alerts] == [
        (3, "minor"),
        (2, "major"),
        (1, "critical"),
        (3, "critical"),
    ]


def test_eve_addresses_are_addresses():
    alert = eve_document(event("start", "2001:db8::/64", ["icmp-flood"]))
    assert (alert["src_ip"], alert["dest_ip"], alert["proto"]) == ("::", "2001:db8::", "IPv6-ICMP")
    assert eve_document(event("start", sender=ip_address("10.0.0.7")))["src_ip"] == "10.0.0.7"


def test_each_vector_has_its_own_signature():
    floods = ("syn", "ack", "rst-fin", "udp", "icmp", "fragment", "dns-query", "http", "connection")
    names = {"syn-ack-reflection", "slow-connection", "unknown", *(f"{name}-flood" for name in floods)}
    names |= {f"{service}-amplification" for service in AMPLIFIERS.values()}
    assert len(set(map(signature_id, names))) == len(names)


@pytest.mark.parametrize("rotate", [lambda path: path.rename(f"{path}.1"), lambda path: os.truncate(path, 0)])
def test_a_rotated_file_starts_afresh(make_outputs, tmp_path, rotate):
    path = tmp_path / "lines"
    outputs = make_outputs(json_lines=path)
    outputs.publish(event("start"))
    until(lambda: lines_of(path))
    rotate(path)
    outputs.publish(event("end"))
    outputs.close(30)
    assert json.loads(path.read_text())["event"] == "end"


def test_a_full_disk_is_a_trouble_that_costs_updates_first(make_outputs, tmp_path, monkeypatch):
    monkeypatch.setattr(delivery, "QUEUE_CAPACITY", 4)
    path = tmp_path / "lines"
    path.symlink_to("/dev/full")
    outputs = make_outputs(json_lines=path, eve=tmp_path / "eve")
    outputs.publish(event("start"))
    assert "No space left" in until(lambda: outputs.health().troubles)["json_lines_failing"]
    for name in ["update"] * 10 + ["end", "start", "end"]:
        outputs.publish(event(name))
    until(lambda: len(lines_of(tmp_path / "eve")) == 4)
    assert list(outputs.health().troubles) == ["json_lines_failing"]
    for name in "start", "end":
        outputs.publish(event(name))
    assert "json_lines_behind" in outputs.health().troubles
    path.unlink()
    until(lambda: not outputs.health().troubles)
    assert [json.loads(line)["event"] for line in lines_of(path)] == ["start", "end", "start", "end", "start"]
    assert outputs.health().counts["json_lines_dropped"] == 11


def test_a_line_that_half_fits_is_taken_back_and_apprise_is_not_loaded(tmp_path):
    program = """
import resource, sys
from floodline.outputs.outputs import Outputs, OutputSettings
from tests.outputs.events import event, until
outputs = Outputs(OutputSettings(json_lines=sys.argv[1]))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
outputs.publish(event("start"))
until(lambda: outputs.health().troubles)
outputs.close(30)
assert "apprise" not in sys.modules
"""
    path = tmp_path / "lines"
    path.write_text("{}\n")
    subprocess.run([sys.executable, "-c", program, path], check=True, cwd=Path(__file__).parents[2])
    assert path.read_text() == "{}\n"


def test_a_bad_path_is_refused_and_a_bad_reload_changes_nothing(make_outputs, tmp_path):
    with pytest.raises(InputError, match="Is a directory"):
        make_outputs(eve=tmp_path)
    outputs = make_outputs(json_lines=tmp_path / "old")
    with pytest.raises(InputError, match="there is no folder"):
        outputs.reload(OutputSettings(json_lines=tmp_path / "new", eve=tmp_path / "missing" / "eve"))
    outputs.publish(event("start"))
    outputs.reload(OutputSettings(json_lines=tmp_path / "new"))
    outputs.publish(event("end"))
    for name, expected in ("old", "start"), ("new", "end"):
        (line,) = until(lambda name=name: lines_of(tmp_path / name))
        assert json.loads(line)["event"] == expected
