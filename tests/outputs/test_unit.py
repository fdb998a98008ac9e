import subprocess
import sys
from pathlib import Path

from tests.needs import program

UNIT = Path(__file__).parents[2] / "deploy" / "floodline.service"


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = tmp_path / UNIT.name  # with a program that is sure to be installed
    unit.write_text(UNIT.read_text().replace("ExecStart=floodline", f"ExecStart={sys.executable}"))
    checked = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    assert UNIT.name not in checked.stderr
