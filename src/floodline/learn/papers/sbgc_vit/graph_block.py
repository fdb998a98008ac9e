"""The graph block: features are nodes, joined to those that move with them."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

EDGES = 8  # from each feature
NODE_WIDTH = 8

_FREQUENCIES = (3.0, 12.0, 48.0, 192.0)  # in radians for each deviation; the finest tell exact sizes apart


def adjacency(strengths: NDArray[np.float64]) -> Tensor:
    """`D^-½ (A + I) D^-½`, from the absolute correlations. A constant column has no edges."""
    own = np.eye(len(strengths), dtype=bool)
    others = np.where(own, 0, strengths)
    edges = np.zeros_like(own)
    np.put_along_axis(edges, np.argsort(-others, axis=1, kind="stable")[:, :EDGES], True, axis=1)
    edges = ((edges | edges.T) & (others > 0)) | own
    scales = edges.sum(axis=1) ** -0.5
    return torch.tensor(scales[:, None] * edges * scales, dtype=torch.float32)


class GraphConvolution(nn.Module):
    """From rows of features to rows of nodes. Node i starts as `x_i·w_i + b_i`.

    With `waves`, sines and cosines of `x_i` are projected too. A line alone is slow to learn narrow ranges.
    """

    def __init__(self, edges: Tensor, *, waves: bool) -> None:
        super().__init__()
        self.edges: Tensor
        self.register_buffer("edges", edges)
        self.frequencies = _FREQUENCIES if waves else ()
        # The waves' weights start at 0, so that they add only what the training rows support.
        silent = torch.zeros(2 * len(self.frequencies), len(edges), NODE_WIDTH)
        self.slopes = nn.Parameter(torch.cat([torch.randn(1, len(edges), NODE_WIDTH), silent]))
        self.offsets = nn.Parameter(torch.randn(len(edges), NODE_WIDTH))
        self.mix = nn.Linear(NODE_WIDTH, NODE_WIDTH, bias=False)
        nn.init.orthogonal_(self.mix.weight)

    def forward(self, values: Tensor) -> Tensor:
        waves = [
            wave(frequency * values) for frequency in self.frequencies for wave in (torch.sin, torch.cos)
        ]
        # The projection and the convolution are both linear, so they are one matrix for the whole batch.
        matrix = self.edges.unsqueeze(2) * self.mix(self.slopes).unsqueeze(2)
        offsets = self.edges @ self.mix(self.offsets)
        nodes = torch.addmm(
            offsets.flatten(), torch.cat([values, *waves], dim=1), matrix.flatten(2).flatten(0, 1)
        )
        return torch.relu(nodes).reshape(-1, *self.offsets.shape)


class Scrutiny(nn.Module):
    """Scales each node by `1 + a`, where the attention `a` weighs the node against the whole graph."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.own = nn.Linear(NODE_WIDTH, NODE_WIDTH, bias=False)
        self.whole = nn.Linear(nodes * NODE_WIDTH, NODE_WIDTH)
        self.scores = nn.Parameter(torch.randn(nodes, NODE_WIDTH) / NODE_WIDTH)

    def forward(self, nodes: Tensor) -> Tensor:
        hidden = torch.relu(self.own(nodes) + self.whole(nodes.flatten(1)).unsqueeze(1))
        return nodes * (1 + torch.sigmoid((hidden * self.scores).sum(dim=2, keepdim=True)))


def graph_block(edges: Tensor, width: int, dropout: float, *, attention: bool, waves: bool) -> nn.Module:
    """From rows of features to frames. The pooling is a learned sum, as a mean loses which node is which."""
    return nn.Sequential(
        GraphConvolution(edges, waves=waves),
        Scrutiny(len(edges)) if attention else nn.Identity(),
        nn.Flatten(),
        nn.Linear(len(edges) * NODE_WIDTH, width),
        nn.Dropout(dropout),
    )
