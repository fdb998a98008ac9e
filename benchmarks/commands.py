"""Every command that ends by itself, as a whole process and as a function in a warm one. Prints a table.

Each runs on a small input, on the usual size and on ten times that.
"""

import logging
import os
import shutil
import sys
import time
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import chdir
from itertools import groupby
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import floodline
from benchmarks.runs import Cost, run

SMALL = 10_000
INPUT, SECONDS = "the input", "the seconds at this size"  # these two stand in a case's arguments
MODEL, PPS = "model.floodline", 10_000


class Input(NamedTuple):
    writer: str | None = None  # of `benchmarks.inputs`
    name: str = ""
    usual: int = 0
    unit: str = "packets"
    small: int = SMALL

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.small, self.usual, 10 * self.usual) if self.usual else (0,)


class Case(NamedTuple):
    """The options are the function's keywords. `flags` exist on the command line alone."""

    input: Input
    command: str
    arguments: tuple[str, ...] = (INPUT,)
    options: Mapping[str, object] = {}
    flags: tuple[str, ...] = ()

    def at(self, size: int) -> tuple[list[object], dict[str, object]]:
        given = {INPUT: self.input.name, SECONDS: size / PPS}
        options = {name: given.get(value, value) for name, value in self.options.items()}
        return [given.get(each, each) for each in self.arguments], options


NOTHING = Input()
MIXED = Input("mixed", "in.pcap", 2_000_000)
SPOOFED = Input("spoofed", "in.pcap", 500_000)
TARGETS = Input("many_targets", "in.pcap", 2_000_000)
LABELLED = Input("labelled", "in.csv", 200_000, "rows")
STORE = Input("store", "state", 5000, "incidents", small=50)
EXPORTS, TO_CSV, TO_PARQUET = {"exports": True}, {"output": "out.csv"}, {"output": "out.parquet"}

CASES = {
    "help": Case(NOTHING, "--help", ()),
    "init": Case(NOTHING, "init", ("out.toml",)),
    "methods": Case(NOTHING, "methods", ()),
    "detect-pcap": Case(MIXED, "detect"),
    "windows": Case(MIXED, "windows", options=TO_PARQUET),
    "flows-mixed": Case(MIXED, "flows", options=TO_PARQUET),
    "detect-pcapng": Case(Input("pcapng", "in.pcapng", 2_000_000), "detect"),
    "detect-gzip": Case(Input("packed", "in.pcap.gz", 1_000_000), "detect"),
    "detect-zstd": Case(Input("packed", "in.pcap.zst", 1_000_000), "detect"),
    "detect-xz": Case(Input("packed", "in.pcap.xz", 200_000), "detect"),
    "detect-ipv6": Case(Input("ipv6", "in.pcap", 2_000_000), "detect"),
    "detect-vxlan": Case(Input("vxlan", "in.pcap", 1_000_000), "detect"),
    "detect-small-files": Case(Input("small_files", "in", 1_000_000), "detect"),
    "detect-targets": Case(TARGETS, "detect"),
    "detect-json": Case(TARGETS, "detect", flags=("--json",)),
    "detect-rules": Case(TARGETS, "detect", options={"rules": "nftables"}),
    "detect-report": Case(TARGETS, "detect", options={"report": "out.html"}),
    "detect-netflow9": Case(Input("netflow9", "in.pcap", 200_000, "records"), "detect", options=EXPORTS),
    "detect-ipfix": Case(Input("ipfix", "in.pcap", 200_000, "records"), "detect", options=EXPORTS),
    "detect-sflow": Case(Input("sflow", "in.pcap", 200_000, "samples"), "detect", options=EXPORTS),
    "detect-zeek": Case(Input("zeek", "conn.log", 100_000, "lines"), "detect"),
    "detect-zeek-json": Case(Input("zeek_json", "conn.log", 100_000, "lines"), "detect"),
    "detect-eve": Case(Input("eve", "eve.json", 100_000, "lines"), "detect"),
    "detect-table": Case(Input("metered", "in.csv", 100_000, "rows"), "detect"),
    "flows-parquet": Case(SPOOFED, "flows", options=TO_PARQUET),
    "flows-csv": Case(SPOOFED, "flows", options=TO_CSV),
    "score-capture": Case(SPOOFED, "score", (MODEL, INPUT), TO_CSV),
    "score-table": Case(LABELLED, "score", (MODEL, INPUT), TO_CSV),
    "evaluate": Case(LABELLED, "evaluate", (MODEL, INPUT)),
    "train": Case(LABELLED, "train", options={"output": "out.floodline"}),
    "compare": Case(LABELLED, "compare"),
    "score-gzip": Case(LABELLED._replace(name="in.csv.gz"), "score", (MODEL, INPUT), TO_CSV),
    "simulate": Case(
        Input(usual=500_000, unit="attack packets"),
        "simulate",
        ("syn-flood",),
        {"output": "out.pcap", "pps": PPS, "seconds": SECONDS, "shape": "steady", "victim": "silent"},
    ),
    "incidents": Case(STORE, "incidents", (), {"state": INPUT}),
    "incidents-target": Case(STORE, "incidents", (), {"state": INPUT, "target": "10.0.0.0/24"}),
}


def write(source: Input, size: int, needs_model: bool) -> None:
    from benchmarks import inputs

    if source.writer:
        getattr(inputs, source.writer)(size, Path(source.name))
    if needs_model:
        inputs.model(Path(MODEL))


def remove(pattern: str) -> None:
    for path in Path().glob(pattern):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def as_function(case: Case, size: int) -> float | None:
    remove("out.*")
    if case.command not in floodline.__all__:
        return None
    arguments, options = case.at(size)
    start = time.perf_counter()
    getattr(floodline, case.command)(*arguments, **options)
    return time.perf_counter() - start


def as_process(case: Case, size: int) -> Cost:
    remove("out.*")
    arguments, options = case.at(size)
    words = (f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items())
    return run([sys.executable, "-m", "floodline", case.command, *arguments, *words, *case.flags])


def rows(source: Input, cases: Mapping[str, Case], warm: Executor) -> Iterator[str]:
    """All else happens in `warm`, since a child starts with its parent's peak memory on its record."""
    costs: dict[str, list[Cost]] = {name: [] for name in cases}
    calls: dict[str, list[float | None]] = {name: [] for name in cases}
    for size in source.sizes:
        warm.submit(write, source, size, any(MODEL in each.arguments for each in cases.values())).result()
        for name, case in cases.items():
            for _ in range(1 + (size == source.sizes[0])):  # the first call imports and compiles
                seconds = warm.submit(as_function, case, size).result()
            calls[name].append(seconds)
            costs[name].append(as_process(case, size))
        remove("*")
    for name in cases:
        whole, cpu, peak = zip(*costs[name], strict=True)
        figures = (listed(whole), listed(calls[name]), listed(cpu), listed(peak, 0))
        usual = f"{source.usual:,} {source.unit}" if source.usual else ""
        yield f"| `{name}` | {usual} | {' | '.join(figures)} |"


def listed(figures: list[float | None] | tuple[float, ...], decimals: int = 2) -> str:
    return " / ".join(f"{each:.{decimals}f}" for each in figures if each is not None)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"only these, of: {', '.join(CASES)}")
    chosen = parser.parse_args().cases or CASES
    if unknown := set(chosen) - set(CASES):
        parser.error(f"there is no case {min(unknown)}")
    print(f"Small / usual / ten times. Small is {SMALL:,}, or {STORE.small} incidents.\n")
    print("| Case | Usual size | Seconds | In Python | CPU seconds | MB |\n" + "|---" * 6 + "|")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    warm = ProcessPoolExecutor(1, get_context("spawn"), initializer=logging.disable)
    with TemporaryDirectory() as scratch, chdir(scratch), warm:
        for source, names in groupby(
            (name for name in CASES if name in chosen), lambda name: CASES[name].input
        ):
            print(*rows(source, {name: CASES[name] for name in names}, warm), sep="\n", flush=True)


if __name__ == "__main__":
    main()
