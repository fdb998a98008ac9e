"""One process beside `--cluster local`, held to more and more cores. Needs root, and prints a table.

Ray runs in a network namespace that has loopback alone.
"""

import json
import os
import sys
from argparse import ArgumentParser
from pathlib import Path

import floodline
from benchmarks import inputs
from benchmarks.runs import run
from testbed.lab import Lab

FILES, PACKETS, ROWS, TRIALS = 8, 1_000_000, 20_000, 24


def cases(folder: Path) -> dict[str, list[object]]:
    (archive := folder / "archive").mkdir()
    for number in range(FILES):
        inputs.spoofed(PACKETS, archive / f"{number}.pcap")
    inputs.labelled(ROWS, table := folder / "table.csv")
    floodline.train(table, model := folder / "model.floodline")
    each_file = [archive, "--per-file", "-o", folder / "out.parquet"]
    search = ["--method=gru", "--search=random", f"--trials={TRIALS}"]
    return {"flows": each_file, "score": [model, *each_file], "compare": [table, *search]}


def main() -> None:
    ArgumentParser(description=__doc__).parse_args()
    cores = sorted(os.sched_getaffinity(0))
    counts = [2**power for power in range(len(cores).bit_length())]
    print("| Command | Cores | One process, seconds | Cluster, seconds |\n|---|---|---|---|")
    with Lab() as lab:
        host = lab.host("ray")
        for name, arguments in cases(lab.folder).items():
            for count in counts:
                held = [
                    "ip",
                    "netns",
                    "exec",
                    host.namespace,
                    "taskset",
                    "-c",
                    ",".join(map(str, cores[:count])),
                ]
                command = [*held, sys.executable, "-m", "floodline", name, *arguments]
                environment = os.environ | {"RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": count})}
                alone, spread = (run([*command, *more], environment) for more in ([], ["--cluster=local"]))
                print(f"| `{name}` | {count} | {alone.seconds:.1f} | {spread.seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
