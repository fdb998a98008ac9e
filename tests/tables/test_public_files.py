"""Every public table, against counts made without the reader."""

import csv
import io
import re
import zipfile
from collections import Counter

import polars as pl
import pytest
from xopen import xopen

from floodline.errors import InputError
from floodline.tables.flow_table import open_flow_table
from tests.needs import real_data

FAMILIES = {"ciciot": "ciciot2023", "python": "cic-python", "nf-bot": "nf", "unsw": "unsw-nb15"}
FOLDERS = ["cicddos2019", "cicddos2019-heads", "cicids2017", "cicids2017-corrected", "ciciot2023"]
NO_TABLE = "NUSW-NB15_features.csv.zst"


def spelled_labels(path):
    """One for each whole row; None where the file has no labels."""
    if path.suffix == ".parquet":
        return pl.read_parquet(path)["Label"].to_list()
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            data = archive.read(archive.namelist()[0])
    else:
        with xopen(path, "rb", threads=0) as file:
            data = file.read()
    rows = csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""))
    if re.search("headerless|no_header", path.name):
        return [row[-2 if "raw" in path.name else -1] or "Normal" for row in rows]
    header = [name.strip().lower() for name in next(rows)]
    at = next((header.index(name) for name in ("attack_cat", "attack", "label") if name in header), None)
    labels = [at and (row[at].strip() or "Normal") for row in rows if len(row) == len(header)]
    return [None if label == "NeedManualLabel" else label for label in labels]


@pytest.mark.parametrize("folder", [*FOLDERS, "dialects", "nf-bot-iot-v2", "unsw-nb15"])
def test_every_file_has_its_rows_and_labels(folder):
    paths = [path for path in real_data(f"tables/{folder}").iterdir() if path.name != NO_TABLE]
    assert paths
    for path in paths:
        table, spelled = open_flow_table([path]), spelled_labels(path)
        family = next((name for mark, name in FAMILIES.items() if mark in f"{folder}/{path.name}"), "cic")
        rows = pl.concat(table.batches([*table.numbers, *table.texts, *["label"] * table.has("label")]))
        assert (table.family, rows.height) == (family, len(spelled)), path
        assert rows.select(pl.all_horizontal(pl.col(table.numbers).is_finite().all())).item(), path
        pairs = Counter(zip(spelled, rows["label"] if "label" in rows else [None] * rows.height, strict=True))
        assert len(pairs) == len(set(spelled)) == len({name for _, name in pairs}), path
        for text, name in pairs:
            assert (name is None) == (text is None), path
            assert (name == "benign") == (str(text).lower() in ("benign", "normal")), path


def test_all_java_dialects_supply_the_same_features():
    paths = [
        path for path in real_data("tables").glob("*/*") if re.search("ids201|dos2019|r_[2v]", str(path))
    ]
    assert len(paths) > 45
    assert open_flow_table(paths).numbers == open_flow_table([real_data("tables/cicddos2019")]).numbers


def test_the_syn_flood_begins_with_syn_and_has_no_payload_on_either_day():
    table = open_flow_table([real_data("tables/cicddos2019")])
    rows = pl.concat(table.batches(["label", "first_syn", "length_max"])).filter(label="syn")
    assert rows["first_syn"].mean() > 0.99 and (rows["length_max"] == 0).mean() > 0.99


def test_the_list_of_features_is_no_table():
    folder = real_data("tables/unsw-nb15")
    with pytest.raises(InputError, match="not a flow table"):
        open_flow_table([folder / NO_TABLE])
    table = open_flow_table([folder])
    assert len(table.files) == 3 and NO_TABLE in table.repairs[0]
