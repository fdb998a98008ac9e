import os
import resource

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from floodline import InputError
from floodline.tabular import write
from floodline.tabular.write import write_table

FRAME = pl.DataFrame({"name": [f"row {n}" for n in range(100)], "value": [None, *range(-9, 90)]})
each_format = pytest.mark.parametrize("name", ["table [1].csv", "table [1].PARQUET"])


def read(path):
    return (pl.read_csv if path.suffix == ".csv" else pl.read_parquet)(path.read_bytes())


@each_format
def test_frames_come_back_in_order_across_chunks(tmp_path, monkeypatch, name):
    monkeypatch.setattr(write, "CHUNK_ROWS", 8)
    monkeypatch.setattr(write, "MAX_CHUNK_FRAMES", 2)
    assert write_table(FRAME.iter_slices(3), tmp_path / name) == 100
    assert_frame_equal(read(tmp_path / name), FRAME)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@each_format
def test_a_folder_may_have_a_name_that_is_not_utf8(tmp_path, name):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    write_table([FRAME], folder / name)
    assert_frame_equal(read(folder / name), FRAME)


@each_format
def test_no_rows_still_give_the_columns(tmp_path, name):
    assert write_table([FRAME.clear()], tmp_path / name) == 0
    assert read(tmp_path / name).columns == FRAME.columns
    assert write_table([], tmp_path / name) == 0


@each_format
def test_a_failure_midway_keeps_the_old_file(tmp_path, name):
    def frames():
        yield FRAME
        raise InputError("damaged capture")

    (tmp_path / name).write_text("old")
    with pytest.raises(InputError, match="damaged capture"):
        write_table(frames(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@each_format
def test_a_full_disk_ends_the_work(tmp_path, monkeypatch, name):
    monkeypatch.setattr(write, "CHUNK_ROWS", 100)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot write here"):
            write_table([FRAME] * 200, tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_another_ending_is_refused_before_any_work(tmp_path):
    frames = iter([FRAME])
    with pytest.raises(InputError, match=r"\.csv or \.parquet"):
        write_table(frames, tmp_path / "table.xlsx")
    assert next(frames) is FRAME


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["=1+1", "@x", "a-b"])])
def test_text_is_no_formula_in_a_spreadsheet(tmp_path, kind):
    frame = pl.DataFrame({"text": pl.Series(["=1+1", "@x", "a-b"], dtype=kind), "number": -1})
    write_table([frame], tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text() == "text,number\n'=1+1,-1\n'@x,-1\na-b,-1\n"
