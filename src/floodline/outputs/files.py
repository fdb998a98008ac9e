"""Files of JSON, one document a line."""

import errno
import json
import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path

from floodline.detection.results import Event
from floodline.errors import InputError
from floodline.output_files import check_output
from floodline.outputs.delivery import Courier

_PASSING = (errno.ENOSPC, errno.EDQUOT, errno.ENXIO)  # a full disk, or a named pipe with no reader yet


class LineFile(Courier[Event]):
    """Opened anew for each line, so that a rotated log needs no signal."""

    def __init__(self, path: Path, document: Callable[[Event], dict[str, object]]) -> None:
        super().__init__(f"Writing to {path}")
        self._path = path
        self._document = document
        try:
            check_output(path, ())
            os.close(self._open())
        except OSError as error:
            if error.errno not in _PASSING:
                raise InputError(f"{path}: cannot write here: {error.strerror}") from error

    def publish(self, event: Event) -> None:
        self._offer(event, minor=event.name == "update")

    def _deliver(self, items: Sequence[Event]) -> None:
        lines = "".join(json.dumps(self._document(event)) + "\n" for event in items).encode()
        file, written = self._open(), 0
        try:
            os.set_blocking(file, True)
            while written < len(lines):
                written += os.write(file, lines[written:])
        except OSError:
            if written and stat.S_ISREG(os.fstat(file).st_mode):
                os.ftruncate(file, os.lseek(file, 0, os.SEEK_CUR) - written)  # leave no half line
            raise
        finally:
            os.close(file)

    def _open(self) -> int:
        return os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o666)
