"""Output files that appear whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from floodline.errors import InputError


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Give a draft path to write; it replaces `path` only if the block ends without an error."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: cannot write here: not a regular file")
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        draft.touch()
        yield draft
        draft.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot write here: {error.strerror or error}") from error
    finally:
        if draft.exists():
            draft.unlink()


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse, before the work starts, an output that has no folder or that is one of the inputs."""
    if not path.parent.is_dir():
        raise InputError(f"{path}: cannot write here: there is no folder {path.parent}")
    if path.exists() and any(each.exists() and each.samefile(path) for each in inputs):
        raise InputError(f"{path}: is also an input, and would be overwritten")
