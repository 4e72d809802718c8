"""The stem that the pathways share. Its output before pooling is the network's largest tensor."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from whatwhere import _kernels
from whatwhere._kernels.switch import can_take
from whatwhere.models.networks.norm import BatchNorm, is_hooked

_NEGATIVE_SLOPE = 0.1


class RotatedConv(nn.Conv3d):
    """A convolution that applies each learned filter at four rotations, 90 degrees apart."""

    def __init__(self, width: int) -> None:
        super().__init__(3, width // 4, (5, 7, 7), stride=(1, 2, 2), padding=(2, 3, 3), bias=False)

    def frames(self, clips: Tensor) -> Tensor:
        """(n, 3, n_frames, H, W) to (n * n_frames, width, H / 2, W / 2).

        It is computed as a 2D convolution, with a frame's neighbours in time as channels.
        """
        n_frames = clips.shape[2]
        kernel_frames = self.kernel_size[0]
        margin = kernel_frames // 2
        padded = functional.pad(clips.movedim(1, -1), (0, 0, 0, 0, 0, 0, margin, margin))
        neighbours = [padded[:, lag : lag + n_frames] for lag in range(kernel_frames)]
        # A sixteenth, empty channel suits vector units and tensor cores.
        empty_channel = torch.zeros_like(neighbours[0][..., :1])
        stacked = torch.cat([*neighbours, empty_channel], dim=-1).flatten(0, 1)

        rotated = torch.cat([self.weight.rot90(turns, (3, 4)) for turns in range(4)])
        filters = functional.pad(rotated.transpose(1, 2).flatten(1, 2), (0, 0, 0, 0, 0, 1))
        return functional.conv2d(stacked.movedim(-1, 1), filters, stride=2, padding=3)

    def forward(self, clips: Tensor) -> Tensor:
        return self.frames(clips).unflatten(0, (len(clips), -1)).transpose(1, 2)


class Stem(nn.Module):
    """Convolution, batch norm, leaky ReLU and max pooling.

    The ReLU is monotonic, and so is the norm once its signs are taken out. On a CPU both are
    therefore applied after the pooling, to a quarter of the values.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = RotatedConv(width)
        self.norm = BatchNorm(width)

    def forward(self, clips: Tensor) -> Tensor:
        if is_hooked(self.conv, self.norm):
            frames = self.norm(self.conv(clips)).transpose(1, 2).flatten(0, 1)
        elif can_take(clips) and _kernels.stem_pool.suits(clips, self.conv.weight):
            return functional.leaky_relu_(self._pool_then_normalise(clips), _NEGATIVE_SLOPE)
        else:
            frames = self.norm(self.conv.frames(clips))
        pooled = functional.max_pool2d(frames, kernel_size=3, stride=2, padding=1)
        pooled = functional.leaky_relu_(pooled, _NEGATIVE_SLOPE)
        return pooled.unflatten(0, (len(clips), -1)).transpose(1, 2)

    def _pool_then_normalise(self, clips: Tensor) -> Tensor:
        signs = torch.where(self.norm.weight < 0, -1, 1).float()
        pooled, mean, variance = _kernels.stem_pool.pool_and_moments(
            clips, self.conv.weight, signs, moments=self.norm.training
        )
        if self.norm.training:
            n_positions = math.prod((side + 1) // 2 for side in clips.shape[3:])
            count = len(clips) * clips.shape[2] * n_positions
            scale, shift = self.norm.affine_for(signs * mean, variance, count)
        else:
            scale, shift = self.norm.running_affine()
        return torch.addcmul(shift.view(-1, 1, 1, 1), pooled, (signs * scale).view(-1, 1, 1, 1))
