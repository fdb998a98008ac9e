"""The Python examples of the released manual, run as they were printed."""

import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import floodline
from floodline.model.file import load_model
from tests.needs import program

HERE = Path(__file__).parent
EXAMPLES = dict(re.findall(r"## (\S+)\n\n```python\n(.*?)```", (HERE / "examples.md").read_text(), re.DOTALL))
PRINTED = {
    "responder": "192.0.2.10/32 syn-flood ",
    "detect": "192.0.2.10/32 syn-flood ",
    "captures": " {} []",
    "simulator": "",
    "contributor": "",
    "training": " (",
    "model-file": "",
    "researcher": " ",
}


def run(name, replacements=(), **names):
    text = EXAMPLES[name]
    for old, new in replacements:
        text = text.replace(old, new)
    exec(text, names := {"floodline": floodline, **names})
    return names


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Those that the examples name. The models are the release's own."""
    folder = tmp_path_factory.mktemp("examples")
    knobs = {"pps": 2000, "seconds": 2, "ramp": 0, "background": ["web-server"], "delay": 4, "budget": 8000}
    simulated = floodline.simulate("syn-flood", folder / "capture.pcap", **knobs)
    shutil.copy(simulated.path, folder / "edge.pcap")
    (folder / "tables").mkdir()
    floodline.flows(simulated.path, folder / "tables/flows.parquet", labels=simulated.labels_path)
    for name in "ddos", "syn":
        shutil.copy(HERE / "flows.floodline", folder / f"{name}.floodline")
    return folder


def test_every_example_is_run():
    assert set(EXAMPLES) == {*PRINTED, "state", "watch", "testbed"}


@pytest.mark.parametrize("name", PRINTED)
def test_an_example_on_files(name, files, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    run(name, rows=np.zeros((2, len(load_model("ddos.floodline").manifest.columns)), np.float32))
    printed = capsys.readouterr().out
    assert PRINTED[name] in printed and bool(printed) == bool(PRINTED[name])


def test_the_example_on_a_state(state, capsys):
    run("state", [("/var/lib/floodline", str(state)), ('"7d"', '"9999d"')])
    assert "198.18.0.2/32" in capsys.readouterr().out


def test_the_example_of_a_sensor(namespaces, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (stop := threading.Event()).set()
    run("watch", [("eth0", "lo"), ("threading.Event()", "stopped")], stopped=stop)
    assert floodline.incidents().incidents == ()


def test_the_example_of_the_testbed(namespaces, capsys):
    program("nginx")
    run("testbed")
    assert capsys.readouterr().out.strip().endswith("/32")
