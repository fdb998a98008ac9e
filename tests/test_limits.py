"""Input past the limits is refused, by a command that has little memory and time."""

import bz2
import os
import shutil
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from struct import pack

import numpy as np
import polars as pl
import psutil
import pytest
from onnx.parser import parse_model

import floodline
from floodline.model import limited
from floodline.model.file import GRAPH_MEMBER, MANIFEST_MEMBER, load_model
from floodline.model.preparation import prepare
from floodline.tables.recognise import recognise
from floodline.tabular import parquet
from floodline.tabular.cells import scan_cells
from floodline.tabular.files import TableFile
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


def model_with(path, nodes):
    """The shipped judge's manifest, with another graph."""
    graph = parse_model(
        '<ir_version: 8, opset_import: ["": 17]> '
        f"hostile (float[r, c] features) => (float[r, k] probabilities) {{ {nodes} }}"
    )
    with zipfile.ZipFile(SHIPPED) as sound, zipfile.ZipFile(path, "w") as archive:
        archive.writestr(GRAPH_MEMBER, graph.SerializeToString())
        archive.writestr(MANIFEST_MEMBER, sound.read(MANIFEST_MEMBER))
    return path


def filled(name, *shape):
    return f"""
        {name}_shape = Constant<value_ints = {list(shape)}>()
        {name} = ConstantOfShape<value = float[1] {{1}}>({name}_shape)
    """


ADDED = "total = ReduceSum<keepdims = 0>(result) probabilities = Add(features, total)"
ENDLESS = """
    yes = Constant<value = bool {1}>()
    probabilities = Loop("", yes, features) <body = again (int64 turn, bool on, float[r, c] before)
        => (bool still, float[r, c] after) { still = Identity(on) after = Neg(before) }>
"""
ONE_LONG_OPERATION = f"""
    {filled("picture", 1, 1, 2000, 2000)}
    result = MaxPool<kernel_shape = [1000, 1000]>(picture) {ADDED}
"""
GREEDY = "vast = Constant<value_ints = [0, 0, 0, 1073741824]>() probabilities = Pad(features, vast)"
GREEDY_CONSTANTS = f"{filled('ones', 200_000_000)} result = Neg(ones) {ADDED}"


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        (ENDLESS, "takes over 2 s of processor time"),
        (ONE_LONG_OPERATION, "takes over 2 s of processor time"),
        (GREEDY, "takes over 256 MiB of memory"),
        (GREEDY_CONSTANTS, "takes over 256 MiB of memory"),
    ],
    ids=["loop", "one operation", "tensor", "folded constant"],
)
def test_a_graph_past_the_limits_is_refused_and_ended(tmp_path, monkeypatch, nodes, cause):
    monkeypatch.setattr(limited, "MEMORY", 256 << 20)
    if "time" in cause:
        monkeypatch.setattr(limited, "SECONDS", 2)
        monkeypatch.setattr(limited, "SECONDS_A_ROW", 0)
    model, before = load_model(model_with(tmp_path / "hostile", nodes)), psutil.Process().children()
    with pytest.raises(floodline.InputError, match=f"hostile: the model's graph cannot be run: it {cause}"):
        model.predict(np.zeros((5000, len(model.manifest.columns))))
    assert set(psutil.Process().children()) <= set(before)


def test_detect_refuses_a_greedy_graph_with_no_cap_set(tmp_path, monkeypatch):
    monkeypatch.setattr(limited, "MEMORY", 256 << 20)
    flood = craft.saved(tmp_path / "flood.pcap", craft.pcap([craft.SYN_FRAME] * 999, range(0, 999_000, 1000)))
    with pytest.raises(floodline.InputError, match="takes over 256 MiB of memory"):
        floodline.detect(flood, model=model_with(tmp_path / "greedy.floodline", GREEDY))


def test_a_graph_that_needs_much_memory_for_each_row_gets_fewer_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(limited, "MEMORY", 256 << 20)
    nodes = f"""
        {filled("ones", 1, 500_000)}
        first = Constant<value_ints = [0]>() column = Gather<axis = 1>(features, first)
        wide = Mul(column, ones) same = ReduceMax<axes = [1]>(wide)
        probabilities = Concat<axis = 1>(same, same)
    """
    model = load_model(model_with(tmp_path / "wide", nodes))
    rows = np.random.default_rng(0).random((300, len(model.manifest.columns)), np.float32)
    expected = prepare(model.manifest.preparation, rows)[:, 0]
    assert np.array_equal(model.probabilities(rows)[:, 1], expected)


def test_the_shipped_judge_needs_no_child_and_a_copy_answers_alike_in_one(tmp_path):
    shipped, copy = load_model(SHIPPED), load_model(shutil.copy(SHIPPED, tmp_path))
    rows = np.random.default_rng(0).exponential(100, (3000, len(shipped.manifest.columns)))
    before = set(psutil.Process().children())
    expected = shipped.predict(rows)
    assert set(psutil.Process().children()) <= before
    assert np.array_equal(copy.predict(rows), expected)
    (child,) = set(psutil.Process().children()) - before
    child.kill()
    child.wait()
    assert np.array_equal(copy.predict(rows), expected)


def test_a_looping_graph_ends_with_a_parent_that_is_killed(tmp_path):
    script = "import sys, floodline.model.file as f; f.load_model(sys.argv[1]).warm_up()"
    with psutil.Popen([sys.executable, "-c", script, model_with(tmp_path / "endless", ENDLESS)]) as parent:
        while not (children := parent.children()) or children[0].cpu_times().user < 1:
            assert parent.poll() is None
            time.sleep(0.05)
        parent.kill()
    with suppress(psutil.NoSuchProcess):
        for _ in range(600):
            if children[0].status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.05)
        children[0].kill()
        pytest.fail("the graph still runs")


LONG_TEXT = pl.lit("a" * 10_000)
PARQUET_BOMBS = {
    "runs": lambda: pl.select(rate=pl.repeat(1, 8_000_000, dtype=pl.Int8)),
    "dictionary": lambda: pl.select(rate=pl.repeat(LONG_TEXT, 5000, dtype=pl.Categorical)),
    "lists": lambda: pl.select(rate=pl.repeat(LONG_TEXT, 5000, dtype=pl.Categorical).implode()),
}


@pytest.mark.parametrize("kind", PARQUET_BOMBS)
def test_a_parquet_bomb_is_refused_by_each_reader(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(parquet, "ANY_RATIO", 1 << 20)
    path = tmp_path / "bomb.parquet"
    PARQUET_BOMBS[kind]().write_parquet(path, statistics=False, row_group_size=1 << 24)
    with pytest.raises(floodline.InputError, match="unpacks to over 1,000 times its size"):
        scan_cells(path, ["rate"])
    packed = craft.saved(tmp_path / "bomb.parquet.bz2", bz2.compress(path.read_bytes()))
    with pytest.raises(floodline.InputError, match="unpacks to over 1,000 times its size"):
        recognise(TableFile(packed), "rate", ())


def test_a_parquet_page_is_stopped_while_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "MEMORY", 100 << 20)
    page = pl.select(rate=pl.lit(bytes(100 << 20)))
    page.write_parquet(path := tmp_path / "bomb.parquet", statistics=False, compression="zstd")
    with pytest.raises(floodline.InputError, match=r"takes over 10\d MiB of memory"):
        scan_cells(path, ["rate"])
    monkeypatch.undo()
    pl.select(rate=1).write_parquet(path)
    assert scan_cells(path, ["rate"]).rows.collect().height == 1
