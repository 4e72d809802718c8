"""Models without learned weights: pixels, and a pyramid of motion-energy filters."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from whatwhere.models.model import Model
from whatwhere.models.provenance import library

_FRAMES = 5
_SIDE = 9
"""Of a filter, in pixels."""
_SIZE = 64
_N_SCALES = 5


def pixels(_name: str = "", _seed: int = 0) -> Model:
    module = nn.Sequential()
    module.add_module("pixels", nn.Identity())
    return Model(
        module,
        name="pixels",
        size=_SIZE,
        mean=0.0,
        std=1.0,
        layers=["pixels"],
        provenance=f"the colour pixels, {library('whatwhere')}",
        paper_input={"size": 224},
    )


def gabor_filters() -> Tensor:
    """(2, 12, 5, 9, 9) quadrature pairs: 8 directions of motion, then 4 still orientations."""
    axes = [torch.arange(n, dtype=torch.float64) - n // 2 for n in (_FRAMES, _SIDE, _SIDE)]
    t, y, x = torch.meshgrid(*axes, indexing="ij")
    angle = (torch.tensor([*range(8), *range(4)]) * math.pi / 4).double().view(-1, 1, 1, 1)
    speed = torch.tensor([2 * math.pi / _FRAMES] * 8 + [0.0] * 4).view(-1, 1, 1, 1)
    phase = 0.8 * (x * angle.cos() + y * angle.sin()) - speed * t
    window = torch.exp(-(x**2 + y**2) / (2 * 2.0**2) - t**2 / (2 * (10 / 9) ** 2))
    pairs = torch.stack([phase.cos(), phase.sin()]) * window
    pairs = pairs - pairs.mean(dim=(2, 3, 4), keepdim=True)
    return (pairs / pairs.square().sum(dim=(2, 3, 4), keepdim=True).sqrt()).float()


class MotionEnergy(nn.Module):
    """One scale, (n, 1, T, H, W) to (n, 12, H, W): the five frames give one value in time."""

    filters: Tensor

    def __init__(self, shrink: int) -> None:
        super().__init__()
        self.shrink = shrink
        self.register_buffer("filters", gabor_filters().flatten(0, 1))

    def forward(self, clips: Tensor) -> Tensor:
        frames = functional.avg_pool2d(clips[:, 0], self.shrink)
        # Repeating the border keeps the edge of the frame from looking like a contour.
        frames = functional.pad(frames, [_SIDE // 2] * 4, mode="replicate")
        energy = torch.hypot(*functional.conv2d(frames, self.filters).chunk(2, dim=1))
        return functional.interpolate(energy, clips.shape[-2:], mode="bilinear")


class GaborPyramid(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scales = nn.ModuleList(MotionEnergy(2**scale) for scale in range(_N_SCALES))
        self.energy = nn.Identity()

    def forward(self, clips: Tensor) -> Tensor:
        return self.energy(torch.cat([scale(clips) for scale in self.scales], dim=1))


def gabor(_name: str = "", _seed: int = 0) -> Model:
    return Model(
        GaborPyramid(),
        name="gabor",
        frames=_FRAMES,
        size=_SIZE,
        channels=1,
        layers=["energy"],
        provenance=f"a pyramid of motion-energy filters, {library('whatwhere')}",
        paper_input={"mean": 123 / 255, "std": 75 / 255},
    )
