"""Several ONNX graphs as one."""

from functools import reduce

import numpy as np
import onnx
from onnx import ModelProto, compose, helper

from floodline.learn.data.examples import Indexes
from floodline.learn.export.graphs import IR_VERSION, OPERATOR_SETS, serialised
from floodline.model.graph import INPUT, OUTPUT


def widening(known: Indexes, classes: int) -> bytes:
    """From the probabilities of some classes to those of all."""
    places = np.eye(classes, dtype=np.float32)[known]
    nodes = [helper.make_node("MatMul", [INPUT, "places"], [OUTPUT])]
    return serialised(nodes, {"places": places}, len(known), classes)


def chained(*graphs: bytes) -> bytes:
    """Each graph reads the output of the one before it."""
    model = reduce(_joined, map(onnx.load_from_string, graphs))
    return bytes(model.SerializeToString(deterministic=True))


def _joined(first: ModelProto, second: ModelProto) -> ModelProto:
    graph = compose.merge_graphs(
        compose.add_prefix_graph(first.graph, "a.", rename_inputs=False),
        compose.add_prefix_graph(second.graph, "b.", rename_outputs=False),
        [(f"a.{OUTPUT}", f"b.{INPUT}")],
    )
    operator_sets = [helper.make_opsetid(*operator_set) for operator_set in OPERATOR_SETS.items()]
    return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=operator_sets)
