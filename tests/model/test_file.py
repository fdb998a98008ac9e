import json
import pickle
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from floodline import InputError
from floodline.model.file import load_model, save_model
from floodline.model.graph import GraphError, Session
from floodline.model.manifest import Manifest, Metrics, Scores, TrainingFile, dump_manifest

MANIFEST = Manifest(
    method="linear",
    seed=0,
    table="windows",
    family="windows",
    feature_version=1,
    usual=(0.0, None),
    columns=("a", "b"),
    preparation=(),
    classes=("benign", "attack"),
    threshold=0.5,
    training_data=(TrainingFile("windows.csv", "00" * 32),),
    scores=Scores("held out", Metrics(9, 1.0, 1.0, 1.0, 1.0, 0.0, 0.0, 1.0, 1.0), {"benign": 1.0}),
)
WEIGHTS = np.array([[0, 1], [0, -2]], np.float32)
ROWS = np.array([[0, 0], [3, 1], [-1, 2]], np.float32)
EXPECTED = np.exp(ROWS @ WEIGHTS) / np.exp(ROWS @ WEIGHTS).sum(axis=1, keepdims=True)


def linear_model():
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["features", "weights"], ["allocation"]),
            helper.make_node("Softmax", ["allocation"], ["probabilities"]),
        ],
        "linear",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, [None, 2])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [None, 2])],
        [numpy_helper.from_array(WEIGHTS, "weights")],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 15)])


GRAPH = linear_model().SerializeToString()


def external_weights():
    tensor = TensorProto(name="weights", dims=[2, 2], data_type=TensorProto.FLOAT, data_location="EXTERNAL")
    tensor.external_data.add(key="location", value="weights.bin")
    return tensor


@pytest.fixture
def path(tmp_path):
    save_model(tmp_path / "judge.model", MANIFEST, GRAPH, rows=ROWS, expected=EXPECTED)
    return tmp_path / "judge.model"


def rewrite(path, graph=GRAPH, method=zipfile.ZIP_DEFLATED, **changes):
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("manifest.json", json.dumps(json.loads(dump_manifest(MANIFEST)) | changes))
        archive.writestr("model.onnx", graph)
    return path


def test_a_saved_model_keeps_its_manifest_and_its_answers(path):
    model = load_model(path)
    assert model.manifest == MANIFEST
    assert model.predict(ROWS) == pytest.approx(EXPECTED[:, 1], abs=1e-6)
    assert model.predict(ROWS[:0]).shape == (0,)
    with pytest.raises(ValueError, match="rows of shape"):
        model.predict(ROWS.T)


def test_a_file_that_predicts_otherwise_does_not_replace_the_old_one(path):
    before = path.read_bytes()
    with pytest.raises(InputError, match="differ from the trained model"):
        save_model(path, replace(MANIFEST, seed=1), GRAPH, rows=ROWS, expected=EXPECTED + 0.01)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_loading_imports_no_runtime_and_predicting_no_training_library(path):
    script = f"""
import os, sys
del os.environ["ORT_DISABLE_TELEMETRY"]
from floodline.model.file import load_model
model = load_model({str(path)!r})
assert "onnxruntime" not in sys.modules and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
print(model.predict([[0, 0]])[0], {{"onnx", "lightgbm", "sklearn", "polars"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0.5 set()\n"


@pytest.mark.parametrize("content", [b"", GRAPH, pickle.dumps({"a": 1})], ids=["empty", "onnx", "pickle"])
def test_other_files_are_foreign(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"judge\.model: not a Floodline model"):
        load_model(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "other"}, "not a Floodline model"),
        ({"format_version": 2, "columns": None}, "format version 2.*upgrade"),
        ({"preparation": [{"name": "warp", "columns": [], "numbers": []}]}, "'warp'.*upgrade"),
        ({"preparation": [{"name": "log", "columns": [], "numbers": []}] * 65}, "over 64 steps"),
        ({"preparation": [{"name": "select", "columns": [0] * 70_000, "numbers": []}]}, "values of a row"),
        *(
            (
                {
                    "preparation": [{"name": name, "columns": [0], "numbers": [[1] * 300]}],
                    "sequence_length": 256,
                },
                "values of a row",
            )
            for name in ("one_hot", "bands")
        ),
        ({"text": {"names": ["a" * 9000], "tokens": 8}}, "8,192 characters"),
        ({"columns": "ab"}, "'columns' is missing or of the wrong type"),
        ({"columns": ["a", "a"]}, "repeated"),
        ({"threshold": float("nan")}, "not a probability"),
        ({"method": zipfile.ZIP_BZIP2}, "another method"),
        ({"graph": bytes(8 << 20)}, "would unpack to 8,388,608 bytes"),
    ],
)
def test_a_file_that_breaks_the_format_is_refused_with_the_cause(path, changes, message):
    with pytest.raises(InputError, match=message):
        load_model(rewrite(path, **changes))


def test_damage_to_any_byte_is_refused_on_loading_or_harmless(path):
    whole = path.read_bytes()
    for place in range(len(whole)):
        for content in (whole[:place], whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]):
            path.write_bytes(content)
            try:
                model = load_model(path)
            except InputError:
                continue
            assert (model.manifest, model.predictor.graph) == (MANIFEST, GRAPH)


def test_a_graph_that_cannot_run_is_an_input_error(path):
    with pytest.raises(InputError, match="graph cannot be run"):
        load_model(rewrite(path, b"no graph")).predict(ROWS)
    with pytest.raises(InputError, match="graph cannot be run"):
        load_model(rewrite(path, columns=["a"], usual=[0])).predict(ROWS[:, :1])
    with pytest.raises(InputError, match="preparation does not fit"):
        load_model(rewrite(path, preparation=[{"name": "select", "columns": [7], "numbers": []}])).predict(
            ROWS
        )


@pytest.mark.parametrize("place", ["initializer", "sparse", "attribute", "subgraph", "function"])
def test_external_data_is_refused_wherever_it_lies(path, place):
    model, tensor = linear_model(), external_weights()
    constant = helper.make_node("Constant", [], ["weights"], value=tensor)
    branch = helper.make_graph([constant], "branch", [], [])
    {
        "initializer": lambda: model.graph.initializer.append(tensor),
        "sparse": lambda: model.graph.sparse_initializer.add(values=tensor),
        "attribute": lambda: model.graph.node.append(constant),
        "subgraph": lambda: model.graph.node.append(helper.make_node("If", [], [], then_branch=branch)),
        "function": lambda: model.functions.add(name="inner", node=[constant]),
    }[place]()
    with pytest.raises(InputError, match="other files"):
        load_model(rewrite(path, model.SerializeToString()))


def test_the_runtime_itself_finds_no_external_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    WEIGHTS.tofile("weights.bin")
    model = linear_model()
    model.graph.initializer[0].CopyFrom(external_weights())
    with pytest.raises(GraphError):
        Session(model.SerializeToString())


@pytest.mark.parametrize(("column", "number"), [(0, 10**400), (0, float("inf")), (2**64, 0)], ids=range(3))
def test_a_number_out_of_range_is_refused(path, column, number):
    step = {"name": "fill", "columns": [column], "numbers": [[number]]}
    with pytest.raises(InputError, match="out of range"):
        load_model(rewrite(path, preparation=[step]))
