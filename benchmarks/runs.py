"""Running whole processes on written loads, and what they cost."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import loads


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def run(command: Sequence[object], environment: Mapping[str, str] | None = None) -> Cost:
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(list(map(str, command)), env=environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command} failed")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def median(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def written(load: loads.Load, packets: int, folder: Path) -> Path:
    """By another process, since a child starts with its parent's peak memory on its record."""
    path = folder / "load.pcap"
    run([sys.executable, "-m", "benchmarks.loads", load.__name__, packets, path])
    os.sync()
    return path


def nfpcapd(capture: Path) -> Cost:
    with TemporaryDirectory(dir=capture.parent) as flows:
        return run(["nfpcapd", "-r", capture, "-w", flows])
