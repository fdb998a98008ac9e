"""Where the state is kept unless the user says."""

import os
from pathlib import Path


def default_state_folder() -> Path:
    if given := os.environ.get("STATE_DIRECTORY"):  # systemd's, which can list several
        return Path(given.split(":")[0])
    home = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (home if home.is_absolute() else Path.home() / ".local" / "state") / "floodline"
