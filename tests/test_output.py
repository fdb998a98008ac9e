"""No command replaces an input or a file of another kind, and none leaves a draft."""

import os
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import pytest

import floodline
from floodline.output_files import FileKind, check_output, whole_file
from floodline.tabular.write import write_table
from tests.sensor.running import until
from tests.test_commands import FLOODLINE, run

SHIPPED_MODEL = next(Path(floodline.__file__).parent.rglob("*.floodline"))


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for name in "d", "t":
        (folder / name).mkdir()
    floodline.simulate("syn-flood", capture := folder / "d/a.pcap", pps=500, seconds=2, background=[])
    shutil.copy(capture, folder / "d/b.pcap")
    shutil.copy(capture, folder / "capture.csv")
    shutil.copy(SHIPPED_MODEL, folder / "model")
    floodline.flows(capture, folder / "t/f.csv")
    floodline.windows(capture, folder / "w.parquet")
    floodline.detect(capture, report=folder / "page.html")
    shutil.copy(folder / "t/f.csv", folder / "table")
    (folder / "notes.labels.csv").write_text("my notes\n")
    (folder / "eve.csv").write_text('{"event_type":"flow","proto":"TCP"}\n')
    return folder


@pytest.fixture
def folder(originals, tmp_path, monkeypatch):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("soft.csv").symlink_to("t/f.csv")
    Path("hard.csv").hardlink_to("t/f.csv")
    Path("d/just-rotated.pcap").touch()
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "arguments", "options", "message"),
    [
        ("detect", ["d/a.pcap"], {"report": "d/a.pcap"}, "also an input"),
        ("detect", ["d/b.pcap"], {"report": "d/a.pcap"}, "not an HTML page"),
        ("detect", ["d"], {"report": "d/a.pcap"}, "also an input"),
        ("detect", ["d"], {"report": "d/just-rotated.pcap"}, "also an input"),
        ("detect", ["missing.pcap"], {"report": "t"}, "it is a folder"),
        ("windows", ["t", "t/f.csv"], {}, "also an input"),
        ("windows", ["t", "soft.csv"], {}, "also an input"),
        ("windows", ["t", "hard.csv"], {}, "also an input"),
        ("windows", ["d", "d/a.labels.csv"], {"labels": "d/a.labels.csv"}, "also an input"),
        ("windows", ["d", "eve.csv"], {}, "not a CSV table"),
        ("flows", ["d", "capture.csv"], {}, "not a CSV table"),
        ("score", ["model", "w.parquet", "capture.csv"], {}, "not a CSV table"),
        ("score", ["model", "t", "hard.csv"], {}, "also an input"),
        ("train", ["t", "table"], {}, "not a model file"),
        ("train", ["t", "new"], {"report": "model"}, "not an HTML page"),
        ("evaluate", ["model", "w.parquet"], {"report": "table"}, "not an HTML page"),
        ("simulate", ["syn-flood", "table"], {}, "not a pcap file"),
        ("simulate", ["syn-flood", "notes.pcap"], {}, "not a label file"),
        ("simulate", ["d/a.pcap", "d/a.cap"], {}, "also an input"),
    ],
)
def test_nothing_is_lost(folder, command, arguments, options, message):
    before = contents(folder)
    with pytest.raises(floodline.InputError, match=message):
        getattr(floodline, command)(*arguments, **options)
    assert contents(folder) == before


def test_standard_input_is_an_input(folder):
    before = contents(folder)
    with Path("d/a.pcap").open() as capture:
        status, _, message = run("detect", "-", "--report", "d/a.pcap", stdin=capture)
    assert (status, "also an input" in message, contents(folder)) == (2, True, before)


def test_each_kind_is_known_by_content(folder):
    Path("my.labels").write_text("target,start,end,vector\n")
    files = dict(
        zip(FileKind, ["page.html", "my.labels", "table", "w.parquet", "capture.csv", "model"], strict=True)
    )
    Path("empty").touch()
    for kind, own in files.items():
        check_output(Path("empty"), [], kind)
        check_output(Path(own), [], kind)
        for other in {*files.values()} - {own}:
            with pytest.raises(floodline.InputError, match=f"(is not|overwritten by) {kind.title}"):
                check_output(Path(other), [], kind)


def test_a_table_without_columns_is_still_a_table(tmp_path):
    write_table([], path := tmp_path / "nothing.csv")
    check_output(path, [], FileKind.CSV)


def test_a_command_can_run_again_with_its_output_among_its_captures(folder):
    for _ in range(2):
        assert floodline.detect("d", report="d/report.html").input.records
        assert floodline.flows("d", "d/flows.csv")
        assert floodline.windows("d", "d/windows.csv")


def test_replacing_keeps_the_mode_and_follows_a_link(folder):
    Path("t/f.csv").chmod(0o640)
    floodline.windows("d", "soft.csv")
    assert Path("soft.csv").is_symlink()
    assert "feature_version" in Path("t/f.csv").read_text()
    assert stat.S_IMODE(Path("t/f.csv").stat().st_mode) == 0o640


@pytest.mark.skipif(os.geteuid() != 0, reason="gives files away")
def test_root_keeps_the_owner_and_does_not_follow_a_strangers_link(tmp_path):
    (path := tmp_path / "file").touch()
    (link := tmp_path / "link").symlink_to(path)
    for each in path, link:
        os.lchown(each, 1234, 1234)
    with pytest.raises(floodline.InputError, match="another user's link"), whole_file(link):
        pass
    with whole_file(path) as draft:
        draft.write_text("new")
    assert (path.read_text(), path.stat().st_uid, path.stat().st_gid) == ("new", 1234, 1234)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_ends_a_command_that_waits_and_leaves_no_draft(tmp_path, ending):
    os.mkfifo(pipe := tmp_path / "pipe")
    process = subprocess.Popen(
        [*FLOODLINE, "flows", pipe, "-o", tmp_path / "flows.csv"],
        preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL),  # a background job inherits "ignore"
    )
    try:
        with pipe.open("wb"):
            until(lambda: list(tmp_path.glob(".*")))
            process.send_signal(ending)
            assert process.wait(60) in (-ending, 128 + ending)
    finally:
        process.kill()
    assert list(tmp_path.iterdir()) == [pipe]


def test_labels_and_tables_do_not_replace_each_other(tmp_path):
    (labels := tmp_path / "a.labels.csv").write_text("target,start,end,vector\n")
    (table := tmp_path / "b.labels.csv").write_text("target,start,end,vector,packets\n")
    check_output(labels, [], FileKind.LABELS)
    check_output(table, [], FileKind.CSV)
    with pytest.raises(floodline.InputError, match="is a label file"):
        check_output(labels, [], FileKind.CSV)
    with pytest.raises(floodline.InputError, match="is not a label file"):
        check_output(table, [], FileKind.LABELS)
