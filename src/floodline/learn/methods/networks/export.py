"""A network as an ONNX graph that takes any number of rows."""

import io
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from floodline.learn.export.graphs import OPERATOR_SETS
from floodline.model.graph import INPUT, OUTPUT, PRESENT


class WithSoftmax(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.softmax(self.network(*inputs), dim=1)


def network_graph(network: nn.Module, example: Sequence[Tensor], output: str = OUTPUT) -> bytes:
    """`example` needs two rows or more, or the graph may be fixed to one."""
    names, file = [INPUT, PRESENT][: len(example)], io.BytesIO()
    # The tracing exporter keeps recurrent layers whole, takes under a second, and writes no side file.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            tuple(example),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPERATOR_SETS[""],
            input_names=names,
            output_names=[output],
            dynamic_axes={name: {0: "rows"} for name in (*names, output)},
        )
    return file.getvalue()
