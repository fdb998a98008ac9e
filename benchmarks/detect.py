"""`floodline detect` beside nfpcapd, as whole processes on the same files. Prints Markdown tables."""

import os
import shutil
import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import loads
from benchmarks.runs import median, nfpcapd, run, written

PACKETS, SMALL = 20_000_000, 30_000
DETECT = [sys.executable, "-m", "floodline", "detect", "--json"]
WITH_PEER = (loads.mixed, loads.spoofed)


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
