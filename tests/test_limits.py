"""Input past the limits is refused, by a command that has little memory and time."""

import bz2
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from struct import pack

import numpy as np
import pytest
from onnx import helper, load_from_string, numpy_helper

import floodline
from floodline.model.file import GRAPH_MEMBER, MANIFEST_MEMBER
from tests.needs import program
from tests.traffic import craft

SHIPPED = Path(floodline.__file__).parent / "detection" / "judge.floodline"
GIGABYTE, PIECE = 1 << 30, 1 << 22
CAPS = [f"--data={2 * GIGABYTE}", "--cpu=20"]
# Each thread reserves memory, so without these the cap would depend on the number of cores.
FEW_THREADS = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "2"}


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    path = craft.saved(tmp_path_factory.mktemp("limits") / "sound.pcap", craft.pcap([craft.SYN_FRAME]))
    floodline.detect([path])  # compiles, which the caps leave no time for
    return path


def capped(*arguments):
    command = [program("prlimit"), *CAPS, sys.executable, "-m", "floodline", *arguments]
    return subprocess.run(command, env=os.environ | FEW_THREADS, capture_output=True, text=True)


def assert_refused(cause, *arguments):
    run = capped(*arguments)
    assert run.returncode == 2 and "Traceback" not in run.stderr, run.stderr
    assert cause in " ".join(run.stderr.split())


def bomb(head, piece):
    """Some 40 GB, in under a megabyte."""
    return bz2.compress(head) + bz2.compress(piece * (PIECE // len(piece))) * 10_000


@pytest.mark.usefixtures("capture")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (craft.pcap([]) + pack("<4I", 0, 0, 2**32 - 1, 2**32 - 1), "longer than 1 MiB"),
        (craft.pcapng([]) + pack("<3I", 6, 2**32 - 4, 0), "above 16 MiB"),
    ],
    ids=["pcap", "pcapng"],
)
def test_a_huge_block_length(tmp_path, content, cause):
    os.truncate(craft.saved(tmp_path / "huge.pcap", content), 8 * GIGABYTE)
    assert_refused(cause, "detect", tmp_path / "huge.pcap")


@pytest.mark.usefixtures("capture")
def test_endless_tunnels_cannot_stop_or_slow_a_run(tmp_path):
    packet = craft.SYN_PACKET
    for _ in range(3000):
        packet = craft.TUNNELS["4in4"](packet)
    run = capped("detect", craft.saved(tmp_path / "deep.pcap", craft.pcap([craft.ethernet(packet)] * 100)))
    assert run.returncode == 0, run.stderr


@pytest.mark.usefixtures("capture")
def test_a_capture_that_is_a_decompression_bomb(tmp_path):
    path = craft.saved(tmp_path / "bomb.pcap.bz2", bomb(craft.pcap([]), b"\0"))
    assert_refused("unpacks to over 5,000 times its size", "detect", path)


@pytest.mark.parametrize("zipped", [False, True])
def test_a_table_that_is_a_decompression_bomb(tmp_path, zipped):
    path = craft.saved(tmp_path / "bomb.csv.bz2", bomb(b"rate,label\n" + b"1,benign\n2,attack\n" * 9, b"\n"))
    if zipped:
        with zipfile.ZipFile(tmp_path / "bomb.zip", "w") as archive:
            archive.write(path, path.name)
        path = archive.filename
    assert_refused(
        "unpacks to over 1,000 times its size", "train", path, "--label=label", "-o", tmp_path / "new"
    )


def test_a_model_file_of_absurd_size(tmp_path, capture):
    size, path = 4 * GIGABYTE - 100, craft.saved(tmp_path / "huge.floodline", b"PK\3\4")
    with path.open("r+b") as file:
        file.seek(size)
        file.write(pack("<4s4H2IH", b"PK\5\6", 0, 0, 1, 1, size, 0, 0))  # all of it is the directory
    assert_refused("and the limit is", "detect", capture, "--model", path)


def test_a_graph_that_asks_for_more_memory_than_there_is(tmp_path, capture):
    path = tmp_path / "greedy.floodline"
    with zipfile.ZipFile(SHIPPED) as sound, zipfile.ZipFile(path, "w") as greedy:
        model = load_from_string(sound.read(GRAPH_MEMBER))
        del model.graph.node[:]
        model.graph.node.append(helper.make_node("Pad", ["features", "vast"], ["probabilities"]))
        model.graph.initializer.append(numpy_helper.from_array(np.array([0, 0, 0, GIGABYTE]), "vast"))
        greedy.writestr(GRAPH_MEMBER, model.SerializeToString())
        greedy.writestr(MANIFEST_MEMBER, sound.read(MANIFEST_MEMBER))
    flood = craft.saved(tmp_path / "flood.pcap", craft.pcap([craft.SYN_FRAME] * 999, range(0, 999_000, 1000)))
    assert_refused("Failed to allocate", "detect", flood, "--model", path)
