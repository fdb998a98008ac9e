"""The two branches, and their joined embedding."""

import torch
from torch import Tensor, nn

from floodline.learn.methods.networks.layers import last_states

FRAME_WIDTH = 64


def frame_differences(frames: Tensor, present: Tensor) -> Tensor:
    """`V_t = f_t - f_(t-1)`, and 0 for the first step that is there."""
    before, has_before = (torch.cat([0 * steps[:, :1], steps[:, :-1]], dim=1) for steps in (frames, present))
    return (frames - before) * has_before.unsqueeze(2)


class FrameBranch(nn.Module):
    """A frame for each step, beside its difference, through a BiLSTM. With no `units`, the last step's."""

    def __init__(self, frame: nn.Module, units: int | None, *, differences: bool) -> None:
        super().__init__()
        self.frame, self.differences = frame, differences
        read = FRAME_WIDTH * (1 + differences)
        self.bilstm = nn.LSTM(read, units, batch_first=True, bidirectional=True) if units else None
        self.width = 2 * units if units else read

    def forward(self, image: Tensor, present: Tensor) -> Tensor:
        frames = self.frame(image.flatten(0, 1)).reshape(-1, int(image.shape[1]), FRAME_WIDTH)
        frames = frames * present.unsqueeze(2)
        if self.differences:
            frames = torch.cat([frames, frame_differences(frames, present)], dim=2)
        return last_states(self.bilstm(frames)[0], both_ways=True) if self.bilstm else frames[:, -1]


class Embedding(nn.Module):
    """A row without a sequence is a sequence of one step."""

    def __init__(self, frames: FrameBranch | None, vision: nn.Module | None) -> None:
        super().__init__()
        self.frames, self.vision = frames, vision

    def forward(self, values: Tensor, present: Tensor | None = None) -> Tensor:
        if present is None:
            image, present = values.unsqueeze(1), torch.ones_like(values[:, :1])
        else:
            image = values * present.unsqueeze(2)
        parts = [self.frames(image, present)] if self.frames else []
        return torch.cat([*parts, self.vision(image)] if self.vision else parts, dim=1)


class Projected(nn.Module):
    """The embedding through one linear layer: to logits in training, then to what the head reads."""

    def __init__(self, embedding: nn.Module, width: int, outputs: int) -> None:
        super().__init__()
        self.embedding, self.linear = embedding, nn.Linear(width, outputs)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.linear(self.embedding(*inputs))  # type: ignore[no-any-return]
