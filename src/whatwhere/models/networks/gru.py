"""A GRU whose state is a map or a grid."""

import torch
from torch import Tensor, nn


class ConvGRU(nn.Module):
    def __init__(
        self, n_channels: int, conv: type[nn.Conv2d | nn.Conv3d], *, kernel: int, drop: float
    ) -> None:
        super().__init__()
        self.update, self.reset, self.candidate = (
            conv(2 * n_channels, n_channels, kernel, padding=kernel // 2) for _ in range(3)
        )
        self.drop = nn.Dropout(drop)

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        both = torch.cat([x, state], dim=1)
        update, reset = self.update(both).sigmoid_(), self.reset(both).sigmoid_()
        candidate = self.candidate(torch.cat([x, reset * state], dim=1)).tanh_()
        return self.drop(torch.lerp(state.to(update.dtype), candidate, update))
