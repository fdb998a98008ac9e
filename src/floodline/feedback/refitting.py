"""After an upgrade, the promoted correction is fitted to the new judge by a process beside the sensor."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

_NICENESS = 10


class Refitting:
    """It runs `floodline retrain --refit --promote`, so the sensor itself needs no training library."""

    def __init__(self, folder: Path) -> None:
        command = ["retrain", "--refit", "--promote", "--json", f"--state={folder}"]
        self._output, self._errors = TemporaryFile(), TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "floodline", *command],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._errors,
            start_new_session=True,  # the terminal's signals are for the sensor
        )
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, _NICENESS)

    def failure(self) -> str | None:
        """Why it has ended without a model, if it has."""
        if not (status := self._process.poll()):
            return None
        self._output.seek(0)
        self._errors.seek(0)
        with suppress(ValueError):
            return "; ".join(json.load(self._output)["objections"])
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        return (
            lines[-1].removeprefix("floodline: ")
            if lines and status > 0
            else f"it ended with status {status}"
        )

    def close(self) -> None:
        self._process.kill()  # it writes each file whole or not at all
        self._process.wait()
        self._output.close()
        self._errors.close()
