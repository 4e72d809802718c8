"""Random views of a batch of images, made together on the training device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from whatwhere.models.model import IMAGENET_MEAN, IMAGENET_STD

N_DRAWS = 14
_TO_YIQ = torch.tensor([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


def augmented(
    images: Tensor,
    draws: Tensor,
    size: int,
    *,
    area: tuple[float, float],
    jitter: float,
    blur: float,
    solarize: float = 0.0,
) -> Tensor:
    """A crop, flip, colour change, grey and blur of each image, normalised for the network.

    Parameters
    ----------
    images : (n, 3, H, W)
        From 0 to 1.
    draws : (n, N_DRAWS)
        Uniform from 0 to 1. They come with the batch, so a view does not depend on the process.
    jitter
        The strength of the colour change.
    blur, solarize
        How often each is applied.
    """
    with torch.autocast(images.device.type, enabled=False):
        views = _blurred(
            _recoloured(_cropped(images, draws[:, :5], size, area), draws[:, 5:11], jitter),
            draws[:, 11:13],
            blur,
        )
        views = torch.where(
            (draws[:, 13, None, None, None] < solarize) & (views > 0.5), 1 - views, views
        )
        mean, std = (
            views.new_tensor(values).view(3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD)
        )
        return ((views - mean) / std).contiguous(memory_format=torch.channels_last)


def _cropped(images: Tensor, draws: Tensor, size: int, area: tuple[float, float]) -> Tensor:
    share, shape, across, down, mirror = draws.T
    side, stretch = (area[0] + share * (area[1] - area[0])).sqrt(), (4 / 3) ** (shape - 0.5)
    width, height, zero = (
        (side * stretch).clamp(max=1),
        (side / stretch).clamp(max=1),
        torch.zeros_like(side),
    )
    rows = [
        width * (mirror - 0.5).sign(),
        zero,
        (1 - width) * (2 * across - 1),
        zero,
        height,
        (1 - height) * (2 * down - 1),
    ]
    grid = functional.affine_grid(
        torch.stack(rows, dim=1).view(-1, 2, 3), [len(images), 3, size, size], align_corners=False
    )
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _recoloured(images: Tensor, draws: Tensor, strength: float) -> Tensor:
    """Brightness, contrast, saturation and hue in four of five, and grey in one; as one matrix."""
    brightness, contrast, saturation, hue = (
        (2 * draws[:, :4] - 1) * strength * (draws[:, 4:5] < 0.8)
    ).T
    chroma, turn = (1 + saturation) * (draws[:, 5] > 0.2), hue * math.pi / 2
    cos, sin, zero = chroma * turn.cos(), chroma * turn.sin(), torch.zeros_like(turn)
    in_yiq = torch.stack([zero + 1, zero, zero, zero, cos, -sin, zero, sin, cos], dim=1).view(
        -1, 3, 3
    )
    to_yiq = _TO_YIQ.to(images)
    mixed = (to_yiq.inverse() @ in_yiq @ to_yiq) @ images.flatten(2)
    grey = (images.mean(dim=(2, 3)) @ to_yiq[0])[:, None, None]
    changed = (grey + (mixed - grey) * (1 + contrast[:, None, None])) * (
        1 + brightness[:, None, None]
    )
    return changed.clamp_(0, 1).view(images.shape)


def _blurred(images: Tensor, draws: Tensor, chance: float) -> Tensor:
    """A Gaussian of 0.1 to 2 pixels at a size of 224, and in proportion at others."""
    size = images.shape[-1]
    sigma = torch.where(draws[:, 0] < chance, 0.1 + 1.9 * draws[:, 1], 1e-3) * size / 224
    axis = torch.arange(size).to(images)
    kernel = (-((axis[:, None] - axis) / sigma[:, None, None, None]).square() / 2).softmax(dim=-1)
    kernel = kernel * (kernel > 1e-6)
    return kernel @ images @ kernel.mT
