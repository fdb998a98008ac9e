"""A short seeded run of each way of fuzzing, over all parsers."""

import re
import subprocess
import sys

import pytest


@pytest.mark.parametrize(("mode", "runs"), [([], 2000), (["--guided"], 400)], ids=["mutation", "guided"])
def test_fuzzing_finds_nothing(pytestconfig, tmp_path_factory, mode, runs):
    folder = tmp_path_factory.getbasetemp() / "fuzz"
    command = [sys.executable, "-m", "fuzz", "all", *mode, f"--runs={runs}", f"--folder={folder}"]
    run = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout + run.stderr
    assert re.search(f"Done {runs} runs", run.stdout + run.stderr)
