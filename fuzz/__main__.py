"""python -m fuzz PARSER: anything but an InputError is a finding, and so is a hang."""

import argparse
import os
import resource
import subprocess
import sys
from pathlib import Path

PARSERS = ("captures", "packets", "netflow", "ipfix", "sflow", "model")
MEMORY = 3 << 29  # past it, our code raises MemoryError, a finding, and ONNX Runtime refuses the graph


def main() -> None:
    command = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    command.add_argument("parser", choices=[*PARSERS, "all"])
    command.add_argument("--seconds", type=int, default=600)
    command.add_argument("--runs", type=int, default=2**31 - 1, help="stop sooner, after so many inputs")
    command.add_argument("--seed", type=int, default=1)
    command.add_argument("--guided", action="store_true", help="follow coverage, with compilation off")
    command.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="for seeds and findings")
    command.add_argument("--replay", type=Path, help="run this one input")
    options = command.parse_args()

    if not (options.folder / "trained.floodline").exists():
        # In a process of its own, where the simulator and the trainer are compiled as usual.
        subprocess.run([sys.executable, "-m", "fuzz.made", options.folder], check=True)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each thread reserves memory
    # Numba reads these when it is first imported.
    os.environ["NUMBA_DISABLE_JIT" if options.guided else "NUMBA_BOUNDSCHECK"] = "1"
    if options.guided:
        from fuzz import twins

        twins.install()
    from fuzz import parsers, running

    names = PARSERS if options.parser == "all" else [options.parser]
    parser = parsers.one_of([getattr(parsers, name)(options.folder) for name in names])
    if options.replay:
        parser.check(options.replay.read_bytes())
        return
    run = running.guided if options.guided else running.seeded
    finding = options.folder / f"{options.parser}-{options.seed}.input"
    run(parser, finding, options.seconds, options.runs, options.seed)


main()
