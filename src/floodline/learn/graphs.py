"""Making ONNX graphs from their nodes, with the same bytes each time."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from floodline.model.graph import INPUT, OUTPUT

ML_DOMAIN = "ai.onnx.ml"
OPERATOR_SETS = {"": 17, ML_DOMAIN: 3}
IR_VERSION = 8


def serialised(
    nodes: Sequence[NodeProto], constants: Mapping[str, NDArray[Any]], columns: int, classes: int
) -> bytes:
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["rows", columns])],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["rows", classes])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    operator_sets = [helper.make_opsetid(domain, version) for domain, version in OPERATOR_SETS.items()]
    model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=operator_sets)
    return bytes(model.SerializeToString(deterministic=True))
