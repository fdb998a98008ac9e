import os
import subprocess

import pytest

from testbed.lab import Lab
from tests.needs import missing, program


@pytest.fixture(scope="session")
def namespaces():
    for name in ("ip", "ss", "tc", "ethtool", "nft", "tcpreplay", "unshare"):
        program(name)
    if os.geteuid() or subprocess.run(["unshare", "--net", "--mount", "true"]).returncode:
        missing("network namespaces need root")


@pytest.fixture
def lab(namespaces):
    with Lab() as lab:
        yield lab
