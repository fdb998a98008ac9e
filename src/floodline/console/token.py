"""The secret that the API asks for, kept in the state folder."""

import os
import re
import secrets
import tempfile
from pathlib import Path

from floodline.errors import InputError

TOKEN_FILE = "console-token"
_REMEDY = "Delete it, and a new token is made at the next start"


def token_in(folder: Path) -> str:
    """It is made if there is none."""
    path = folder / TOKEN_FILE
    try:
        if not os.path.lexists(path):
            descriptor, draft = tempfile.mkstemp(dir=folder)  # private from its first moment
            with os.fdopen(descriptor, "w") as file:
                file.write(secrets.token_urlsafe(32) + "\n")
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(path)
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), errors="replace") as file:
            status, token = os.fstat(file.fileno()), file.read(1024).strip()
    except OSError as error:
        raise InputError(f"{path}: cannot keep the console's token here: {error.strerror}") from error
    if status.st_mode & 0o077 or status.st_uid != os.geteuid():
        raise InputError(f"{path}: other users can read or change the console's token. {_REMEDY}")
    if not re.fullmatch(r"[A-Za-z0-9_-]{32,200}", token):
        raise InputError(f"{path}: does not hold a token. {_REMEDY}")
    return token
