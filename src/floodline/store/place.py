"""Where the state is kept by default, and who is changing it."""

import getpass
import os
from pathlib import Path


def default_state_folder() -> Path:
    if given := os.environ.get("STATE_DIRECTORY"):  # systemd's, which can list several
        return Path(given.split(":")[0])
    home = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (home if home.is_absolute() else Path.home() / ".local" / "state") / "floodline"


def enforcer_folder(state: Path) -> Path:
    """If this folder exists, the ledger is kept there. Beside the state, the sensor cannot reach it."""
    return Path(f"{os.path.abspath(state)}-enforcer")  # noqa: PTH100 (`absolute` keeps ".." in a path)


def operator() -> str:
    """A name for the audit log."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"
