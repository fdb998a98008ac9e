"""The two ways to choose inputs. Both leave the input of a crash or a hang in the file `finding`."""

import faulthandler
import sys
import time
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path
from random import Random

from fuzz.parsers import Parser

HANG_SECONDS = 20
_LONGEST_INPUT = 1 << 16
_ROUND_SECONDS = 20


def seeded(parser: Parser, finding: Path, seconds: int, runs: int, seed: int) -> None:
    check, chance = _watched(parser, finding), Random(seed)
    kept, done, accepted, start = list(parser.seeds), 0, 0, time.monotonic()
    while done < runs and time.monotonic() - start < seconds:
        content = parser.mutate(chance.choice(chance.choice([parser.seeds, kept])), chance)
        if check(content):  # changes pile up on inputs that are still of use
            kept[chance.randrange(len(kept))] = content
            accepted += 1
        done += 1
    finding.unlink(missing_ok=True)
    print(f"Done {done} runs in {time.monotonic() - start:.0f} second(s); {accepted} gave results")


def guided(parser: Parser, finding: Path, seconds: int, runs: int, seed: int) -> None:
    """In rounds of one process each, as Atheris never frees the result of a comparison that it watched."""
    for number, spent in enumerate(range(0, seconds, _ROUND_SECONDS)):
        arguments = parser, finding, min(seconds - spent, _ROUND_SECONDS), runs, seed + number
        process = get_context("fork").Process(target=_guided_round, args=arguments)
        start = time.monotonic()
        process.start()
        process.join()
        if process.exitcode or time.monotonic() - start < _ROUND_SECONDS:  # or it has done its runs
            sys.exit(process.exitcode)


def _guided_round(parser: Parser, finding: Path, seconds: int, runs: int, seed: int) -> None:
    import atheris

    def mutate(content: bytes, room: int, number: int) -> bytes:
        changed = parser.mutate(content, Random(number)) if number % 2 else atheris.Mutate(content, room)
        return changed[:room]

    def run(content: bytes) -> None:
        parser.check(content)

    corpus = finding.with_suffix(".corpus")  # grows from run to run
    corpus.mkdir(exist_ok=True)
    for number, content in enumerate(parser.seeds):
        assert parser.check(content), f"seed {number} gives nothing"
        (corpus / f"seed-{number}").write_bytes(content)
    flags = {
        "max_total_time": seconds,
        "runs": runs,
        "seed": seed,
        "timeout": HANG_SECONDS,
        "max_len": _LONGEST_INPUT,
        "exact_artifact_path": finding,
    }
    arguments = [sys.argv[0], str(corpus), *(f"-{name}={value}" for name, value in flags.items())]
    atheris.Setup(arguments, run, custom_mutator=mutate)
    atheris.Fuzz()


def _watched(parser: Parser, finding: Path) -> Callable[[bytes], bool]:
    for number, content in enumerate(parser.seeds):  # compiling is no hang
        assert parser.check(content), f"seed {number} gives nothing"
    faulthandler.enable()
    print(f"If this fails, the input is in {finding}", flush=True)

    def check(content: bytes) -> bool:
        finding.unlink(missing_ok=True)
        finding.write_bytes(content)
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)  # also stops a kernel
        try:
            return parser.check(content)
        finally:
            faulthandler.cancel_dump_traceback_later()

    return check
