import subprocess
from pathlib import Path

import pytest

from tests.needs import program

UNITS = sorted((Path(__file__).parents[2] / "deploy").glob("*.service"))


@pytest.mark.parametrize("shipped", UNITS, ids=lambda path: path.name)
def test_systemd_finds_no_fault_in_the_unit(tmp_path, shipped):
    unit = tmp_path / shipped.name  # with a program that is sure to be installed
    unit.write_text(shipped.read_text().replace("=floodline ", "=true "))
    checked = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    assert shipped.name not in checked.stderr
