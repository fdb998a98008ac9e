"""The methods by name. A method's libraries load only when it is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from floodline.errors import InputError

if TYPE_CHECKING:
    from floodline.learn.estimator import Method


class Listing(NamedTuple):
    home: str  # module:class, under floodline.learn
    about: str


DEFAULT = "boosted"
FLOORS = ("one-rule", "majority")
METHODS = {
    "boosted": Listing("boosted:Boosted", "Small boosted trees; the default"),
    "one-rule": Listing("floors:OneRule", "A rule on the one best column; a floor"),
    "majority": Listing("floors:Majority", "Always the commonest class; a floor"),
}


def make_method(name: str, seed: int = 0) -> "Method":
    if name not in METHODS:
        raise InputError(f"there is no method {name!r}; the methods are: {', '.join(METHODS)}")
    module, kind = METHODS[name].home.split(":")
    with needing_extras():
        method: Method = getattr(import_module(f"floodline.learn.{module}"), kind)(random_state=seed)
    return method


@contextmanager
def needing_extras() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f'training needs {error.name}, which is not installed; run: pip install ".[train]"'
        ) from error
