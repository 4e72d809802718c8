"""The stem that the pathways share. Its output before pooling is the network's largest tensor."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from whatwhere._kernels import stem_pool as stem_pool
from whatwhere.models.networks.norm import BatchNorm, is_watched

_POOL = ([3, 3], [2, 2], [1, 1])
"""Kernel, stride and padding."""
_LEAK = 0.1


class TurnedConv(nn.Conv3d):
    """Each learned filter is applied at four quarter turns."""

    def __init__(self, width: int) -> None:
        super().__init__(3, width // 4, (5, 7, 7), stride=(1, 2, 2), padding=(2, 3, 3), bias=False)

    def frames(self, clips: Tensor) -> Tensor:
        """(n * T, width, H / 2, W / 2): a 2D convolution, with neighbours in time as channels."""
        n_frames, n_taps = clips.shape[2], self.kernel_size[0]
        bank = torch.cat([self.weight.rot90(turns, (3, 4)) for turns in range(4)])
        padded = functional.pad(clips.movedim(1, -1), (0, 0, 0, 0, 0, 0, n_taps // 2, n_taps // 2))
        taps = [padded[:, tap : tap + n_frames] for tap in range(n_taps)]
        # A sixteenth, empty channel suits vector units and tensor cores.
        stacked = torch.cat([*taps, torch.zeros_like(taps[0][..., :1])], dim=-1).flatten(0, 1)
        filters = functional.pad(bank.transpose(1, 2).flatten(1, 2), (0, 0, 0, 0, 0, 1))
        return functional.conv2d(stacked.movedim(-1, 1), filters, None, 2, 3)

    def forward(self, clips: Tensor) -> Tensor:
        return self.frames(clips).unflatten(0, (len(clips), -1)).transpose(1, 2)


class Stem(nn.Module):
    """Convolution, norm, leaky ReLU and max pool.

    The ReLU keeps order, and so does the norm once its signs are taken out. On a CPU both
    follow the pool, on a quarter of the values.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = TurnedConv(width)
        self.norm = BatchNorm(width)

    def forward(self, clips: Tensor) -> Tensor:
        watched = is_watched(self.conv, self.norm)
        if not watched and stem_pool.suits(clips, self.conv.weight):
            return functional.leaky_relu_(self._pooled_then_normed(clips), _LEAK)
        if watched:
            frames = self.norm(self.conv(clips)).transpose(1, 2).flatten(0, 1)
        else:
            frames = self.norm(self.conv.frames(clips))
        pooled = functional.leaky_relu_(functional.max_pool2d(frames, *_POOL), _LEAK)
        return pooled.unflatten(0, (len(clips), -1)).transpose(1, 2)

    def _pooled_then_normed(self, clips: Tensor) -> Tensor:
        signs = torch.where(self.norm.weight < 0, -1, 1).float()
        highest, mean, variance = stem_pool.pool_and_moments(
            clips, self.conv.weight, signs, moments=self.norm.training
        )
        count = len(clips) * clips.shape[2] * math.prod((side + 1) // 2 for side in clips.shape[3:])
        scale, shift = (
            self.norm.affine_for(signs * mean, variance, count)
            if self.norm.training
            else self.norm.running_affine()
        )
        return torch.addcmul(shift.view(-1, 1, 1, 1), highest, (signs * scale).view(-1, 1, 1, 1))
