"""The paper's modified BERT: a numeric input layer, with a token for each feature, into a small encoder."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from floodline.errors import InputError
from floodline.learn.methods.estimator import settings
from floodline.learn.methods.networks.layers import Shape
from floodline.learn.papers.attention.encoder import Encoder, Layer
from floodline.learn.papers.attention.recipe import OnNumbers
from floodline.learn.spaces import Space

_WIDENING = 2


class NumericBert(nn.Module):
    """Feature i becomes x_i·w_i + b_i, where b_i is its learned position. The class token has x = 0."""

    def __init__(self, method: "Bert", shape: Shape) -> None:
        super().__init__()
        width = method.width
        self.directions = nn.Parameter(torch.randn(1 + shape.columns, width))
        self.positions = nn.Parameter(torch.randn(1 + shape.columns, width))
        self.norm = nn.LayerNorm(width)
        layers = [Layer(width, method.heads, _WIDENING * width, method.dropout) for _ in range(method.layers)]
        self.encoder = Encoder(layers, width, shape.classes, method.dropout)

    def forward(self, values: Tensor, present: Tensor | None = None) -> Tensor:
        tokens = functional.pad(values, (1, 0)).unsqueeze(2) * self.directions + self.positions
        return self.encoder(self.norm(tokens))  # type: ignore[no-any-return]


@settings
class Bert(OnNumbers):
    space: ClassVar[Space] = {
        "width": (16, 32, 64),
        "layers": (2, 3),
        "learning_rate": (0.005, 0.002, 0.001),
        "dropout": (0, 0.1),
    }

    epochs: int = 8
    batch_size: int = 128
    learning_rate: float = 0.005
    dropout: float = 0
    width: int = 16
    layers: int = 2
    heads: int = 2

    def _limits(self) -> dict[str, tuple[float, float]]:
        return super()._limits() | {"width": (2, 1024), "layers": (1, 24), "heads": (1, 64)}

    def _network(self, shape: Shape) -> nn.Module:
        if self.width % self.heads:
            raise InputError(f"the setting width, {self.width}, must be a multiple of heads, {self.heads}")
        return NumericBert(self, shape)
