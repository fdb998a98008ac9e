"""BERT's encoder and classifier (Devlin et al., 2019), for tokens of any origin."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


class Layer(nn.Module):
    """Self-attention, then a GELU network, each added to its input and normalised."""

    def __init__(self, width: int, heads: int, inner: int, dropout: float, epsilon: float = 1e-12) -> None:
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.widen, self.narrow = nn.Linear(width, inner), nn.Linear(inner, width)
        self.first_norm, self.second_norm = (nn.LayerNorm(width, epsilon) for _ in range(2))
        self.dropout = nn.Dropout(dropout)

    def forward(self, asking: Tensor, tokens: Tensor, mask: Tensor | None) -> Tensor:
        """The next states of the `asking` ones of the tokens."""
        query, key, value = (
            projected.reshape(-1, int(projected.shape[1]), self.heads, self.head_width).transpose(1, 2)
            for projected in (self.query(asking), self.key(tokens), self.value(tokens))
        )
        scores = (query * self.head_width**-0.5) @ key.transpose(2, 3)
        heard = torch.softmax(scores if mask is None else scores + mask, dim=3) @ value
        states = self.first_norm(asking + self.dropout(self.mix(heard.transpose(1, 2).flatten(2))))
        change = self.narrow(functional.gelu(self.widen(states)))
        return self.second_norm(states + self.dropout(change))  # type: ignore[no-any-return]


class Encoder(nn.Module):
    """From embedded tokens to the logits of the first, the class token."""

    def __init__(self, layers: Sequence[Layer], width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.head = nn.Sequential(
            nn.Linear(width, width), nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, classes)
        )

    def forward(self, tokens: Tensor, is_padding: Tensor | None = None) -> Tensor:
        mask = None if is_padding is None else is_padding[:, None, None, :] * -1e4
        *lower, last = self.layers
        for layer in lower:
            tokens = layer(tokens, tokens, mask)
        # Nothing reads the other tokens' last states, which are most of that layer's work.
        return self.head(last(tokens[:, :1], tokens, mask)[:, 0])  # type: ignore[no-any-return]
