"""A new back end takes one file and one line, and each back end brings its own settings and warnings."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

import floodline
from floodline.backends.gobgp import GoBgpSettings
from floodline.backends.nftables import NftablesSettings
from floodline.backends.ovs import OvsSettings
from floodline.detection.results import Event
from floodline.store.store import Store
from tests.mitigation.rig import Firewall, flood
from tests.mitigation.test_enforce_command import SETTINGS
from tests.mitigation.test_failures import enforcing
from tests.sensor.running import until


def test_a_toy_back_end_takes_one_file_and_one_line(tmp_path):
    backends = shutil.copytree(Path(floodline.__file__).parent, tmp_path / "floodline") / "backends"
    shutil.copy(Path(__file__).with_name("toy_backend.py"), backends / "toy.py")
    registry, last = backends / "registry.py", '    "floodline.backends.ovs:OpenVSwitch",\n'
    registry.write_text(registry.read_text().replace(last, f'{last}    "floodline.backends.toy:Toy",\n'))

    def start(*words):
        command, environment = [sys.executable, "-m", "floodline", *words], {"PYTHONPATH": str(tmp_path)}
        return subprocess.Popen(command, cwd=tmp_path, env=os.environ | environment)

    assert start("init", "all.toml").wait(120) == 0
    assert '#folder = "rules"' in (tmp_path / "all.toml").read_text()

    (tmp_path / "toy.toml").write_text(SETTINGS.replace('"nftables"', '"toy"\nfolder = "rules"'))
    (folder := tmp_path / "rules").mkdir()
    with closing(Store(tmp_path / "state")) as store, start("enforce", "--config", "toy.toml") as enforcer:
        try:
            until((tmp_path / "state" / "enforcer.lock").exists, 120)
            store.record([Event("start", flood(time.time() - 5, time.time()))])
            until(lambda: [file for file in folder.iterdir() if "udp src port 123" in file.read_text()], 60)
        finally:
            enforcer.terminate()
    assert (enforcer.returncode, list(folder.iterdir())) == (0, [])


def test_a_back_ends_warnings_are_logged_at_the_start(tmp_path, monkeypatch, caplog):
    class Leaky(Firewall):
        def warnings(self, name):
            return [f"At {name}, fragments pass"]

    with enforcing(tmp_path, monkeypatch, {"wall": Leaky()}):
        until(lambda: "At wall, fragments pass" in caplog.text, 20)


@pytest.mark.parametrize(
    ("settings", "is_on_tcp"),
    [
        (NftablesSettings(), False),
        (GoBgpSettings(), True),
        (GoBgpSettings(api="unix:///run/gobgpd/api.sock"), False),
        (OvsSettings(bridge="tcp:127.0.0.1"), True),
        (OvsSettings(bridge="br0"), False),
    ],
)
def test_settings_know_whether_the_sensor_could_reach_the_back_end(settings, is_on_tcp):
    assert settings.is_on_tcp == is_on_tcp
