"""Asking the enforcer to withdraw everything while the ledger cannot be written, as on a full disk.

The request is the name of an empty file that is made beforehand, since renaming it needs no room.
"""

import os
from contextlib import suppress
from pathlib import Path


class EmergencyStop:
    def __init__(self, folder: Path) -> None:
        self._idle, self._asked, self._done = (
            folder / f"withdraw-all.{stage}" for stage in ("idle", "asked", "done")
        )

    @property
    def asked_at(self) -> float | None:
        """The request stands until the ledger has it too, so that no restart puts the rules back."""
        for stage in (self._asked, self._done):
            with suppress(OSError):
                return stage.lstat().st_ctime
        return None

    @property
    def is_done(self) -> bool:
        return os.path.lexists(self._done)

    def prepare(self) -> None:
        with suppress(OSError):
            self._idle.touch(mode=0o600, exist_ok=False)

    def ask(self) -> None:
        """Raises OSError."""
        if not self.asked_at:
            self.prepare()
            self._idle.replace(self._asked)

    def confirm(self) -> None:
        with suppress(OSError):
            self._asked.replace(self._done)

    def reset(self) -> None:
        for stage in (self._asked, self._done):
            with suppress(OSError):
                stage.replace(self._idle)
