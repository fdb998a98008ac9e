"""Running a back end's own tool."""

import subprocess
from collections.abc import Sequence

from floodline.respond.backends.backend import BackendError

_LONGEST_COMPLAINT = 400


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
