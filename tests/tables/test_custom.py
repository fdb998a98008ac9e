import polars as pl
import pytest

from floodline.errors import InputError
from floodline.tables.flow_table import open_flow_table

ROWS = 200


def saved(folder, **columns):
    path = folder / "own.csv"
    pl.DataFrame({"size": [row * row / 7 for row in range(ROWS)], **columns}).write_csv(path)
    return [path]


def flags():
    return [row % 2 for row in range(ROWS)]


def test_other_columns_named_like_labels_are_no_features(tmp_path):
    paths = saved(tmp_path, y=flags(), label=[row / 3 for row in range(ROWS)], is_ddos=flags())
    assert open_flow_table(paths, label="y").numbers == ("size",)
    with pytest.raises(InputError, match="--keep label"):
        open_flow_table(paths, label="y", keep=["label"])


def test_a_flag_for_ordinary_traffic_is_not_read_backwards(tmp_path):
    paths = saved(tmp_path, is_benign=flags())
    with pytest.raises(InputError, match="--benign"):
        open_flow_table(paths, label="is_benign")
    rows = pl.concat(open_flow_table(paths, label="is_benign", benign=["1"]).batches(["label"]))
    assert (rows["label"] == "benign").to_list() == [bool(flag) for flag in flags()]


def test_a_question_mark_is_an_unknown_number(tmp_path):
    paths = saved(tmp_path, y=flags(), rate=[str(row / 3) if row % 10 else "?" for row in range(ROWS)])
    rates = pl.concat(open_flow_table(paths, label="y").batches(["rate"]))["rate"]
    assert (rates.dtype, rates.null_count()) == (pl.Float32, ROWS // 10)


def test_the_columns_of_a_model_keep_their_types(tmp_path):
    paths = saved(tmp_path, code=["12"] * ROWS, rate=["fast" if flag else "3" for flag in flags()])
    table = open_flow_table(paths, expect=["size", "code", "rate"], expect_texts=["code"])
    assert pl.concat(table.batches(["code"]))["code"].unique().to_list() == ["12"]
    with pytest.raises(InputError, match="fast in column rate"):
        list(table.batches(["rate"]))
