"""What tests need from outside. A user's run skips what is missing; in CI that is a failure."""

import os
import shutil
from pathlib import Path

import pytest

DATA = Path(os.environ.get("FLOODLINE_DATA", Path(__file__).parents[2] / "shared" / "data"))


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def real_data(relative=""):
    if not DATA.is_dir():
        missing("the public recordings are not here: set FLOODLINE_DATA to their folder")
    return DATA / relative
