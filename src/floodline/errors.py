"""The error that every part raises for input it cannot use."""

from collections.abc import Sequence


class InputError(Exception):
    """Input that cannot be used. The message names the file, the place and the cause."""


def raise_together(errors: Sequence[InputError]) -> None:
    """Raise the errors of several files, if there are any, as one that names each file."""
    if errors:
        raise errors[0] if len(errors) == 1 else InputError("; ".join(map(str, errors)))
