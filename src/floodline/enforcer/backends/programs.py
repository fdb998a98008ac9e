"""Running a back end's own tool."""

import re
import subprocess
from collections.abc import Sequence
from functools import cache

from floodline.enforcer.backends.backend import BackendError

_LONGEST_COMPLAINT = 400


@cache  # only a success is kept, so an upgrade takes effect without a restart
def require_version(program: str, lowest: tuple[int, ...]) -> None:
    """Raise BackendError if the program is older."""
    answer = run_program([program, "--version"])
    needed = f"Floodline needs {program} {'.'.join(map(str, lowest))} or later"
    if not (found := re.search(r"[0-9]+(\.[0-9]+)+", answer)):
        raise BackendError(f"{needed}, and `{program} --version` names no version")
    if tuple(map(int, found[0].split("."))) < lowest:
        raise BackendError(f"{needed}, and this is {found[0]}")


def run_program(command: Sequence[object], *, text: str | None = None, seconds: float = 5) -> str:
    """Its output. `text` is its input. No shell reads the command."""
    words = list(map(str, command))
    try:
        done = subprocess.run(
            words, input=text or "", capture_output=True, text=True, errors="replace", timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise BackendError(f"{words[0]} gave no answer in {seconds:g} s") from None
    except OSError as error:
        raise BackendError(f"{words[0]} cannot be run: {error.strerror}") from error
    if done.returncode:
        complaint = " ".join((done.stderr or done.stdout).split())[:_LONGEST_COMPLAINT]
        raise BackendError(f"{words[0]}: {complaint or f'exit status {done.returncode}'}")
    return done.stdout
