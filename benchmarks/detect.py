"""`floodline detect` beside nfpcapd, as whole processes on the same files. Prints Markdown tables."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import loads

PACKETS, SMALL = 20_000_000, 30_000
DETECT = [sys.executable, "-m", "floodline", "detect", "--json"]
WITH_PEER = (loads.mixed, loads.spoofed)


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


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of the peer; each has three runs of Floodline")
    parser.add_argument("--ten-times", action="store_true", help="also 200 million packets, in a 15 GB file")
    options = parser.parse_args()
    if not shutil.which("nfpcapd"):
        sys.exit("The peer is nfpcapd: install Debian's nfdump.")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        small = written(loads.spoofed, SMALL, folder)
        first = run([*DETECT, small], os.environ | {"NUMBA_CACHE_DIR": scratch})
        start_up = median([run([*DETECT, small]) for _ in range(7)])
        print(f"First run: {first.seconds:.1f} s. {SMALL:,} packets: {start_up.seconds:.2f} s.\n")
        print(
            "| Load | Packets | Seconds | nfpcapd | Ratio | M packets a CPU second | MB |\n"
            + "|---" * 7
            + "|"
        )
        cases = [(load, PACKETS) for load in (*WITH_PEER, loads.million_destinations, loads.hundred_targets)]
        for load, packets in cases + [(loads.spoofed, 10 * PACKETS)] * options.ten_times:
            capture, ours, theirs = written(load, packets, folder), [], []
            for _ in range(options.rounds if packets == PACKETS else 1):
                ours += [run([*DETECT, capture]) for _ in range(3)]
                theirs += [nfpcapd(capture)] if load in WITH_PEER and packets == PACKETS else []
            cost, peer = median(ours), median(theirs).seconds if theirs else None
            beside = f"{peer:.1f} | {peer / cost.seconds:.1f}" if peer else " | "
            steady = packets / (cost.cpu_seconds - start_up.cpu_seconds) / 1e6
            name = load.__name__.replace("_", " ")
            print(
                f"| {name} | {packets // 10**6} M | {cost.seconds:.2f} | {beside} | {steady:.1f} "
                f"| {cost.megabytes:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
