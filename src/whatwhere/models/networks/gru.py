"""A convolutional GRU, whose state is a map or a grid."""

import torch
from torch import Tensor, nn


class ConvGRU(nn.Module):
    """One step of a GRU. The input and the state are both (n, n_channels, *positions)."""

    def __init__(
        self, n_channels: int, conv: type[nn.Conv2d | nn.Conv3d], *, kernel: int, drop: float
    ) -> None:
        super().__init__()
        self.update = conv(2 * n_channels, n_channels, kernel, padding=kernel // 2)
        self.reset = conv(2 * n_channels, n_channels, kernel, padding=kernel // 2)
        self.candidate = conv(2 * n_channels, n_channels, kernel, padding=kernel // 2)
        self.drop = nn.Dropout(drop)

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        both = torch.cat([x, state], dim=1)
        update = self.update(both).sigmoid_()
        reset = self.reset(both).sigmoid_()
        candidate = self.candidate(torch.cat([x, reset * state], dim=1)).tanh_()
        return self.drop(torch.lerp(state.to(update.dtype), candidate, update))
