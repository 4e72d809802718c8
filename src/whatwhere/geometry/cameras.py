"""Pinhole cameras and rigid motions, for tensors with any leading axes.

A camera's x is right, y is down and z is forward. Poses are camera to world, in metres. Depth is
along z, and 0 where unknown. The middle of the first pixel is (0, 0).
"""

import math

import torch
from torch import Tensor


def transform(matrix: Tensor, points: Tensor) -> Tensor:
    """(..., 4, 4) applied to (..., n_points, 3)."""
    return points @ matrix[..., :3, :3].mT + matrix[..., None, :3, 3]


def project(points: Tensor, intrinsics: Tensor) -> Tensor:
    """(..., n_points, 3) in the camera's frame to (..., n_points, 2) pixels, column first."""
    return (points / points[..., 2:].clamp(min=1e-6) @ intrinsics.mT)[..., :2]


def unproject(depth: Tensor, intrinsics: Tensor) -> Tensor:
    """(..., H, W) to (..., H * W, 3) in the camera's frame."""
    rows, columns = torch.meshgrid(
        *(torch.arange(n).to(depth) for n in depth.shape[-2:]), indexing="ij"
    )
    pixels = torch.stack([columns, rows, torch.ones_like(rows)], dim=-1).flatten(0, 1)
    return pixels @ intrinsics.inverse().mT * depth.flatten(-2)[..., None]


def resized(intrinsics: Tensor, before: tuple[int, ...], after: tuple[int, ...]) -> Tensor:
    """The intrinsics once an image of (height, width) `before` is stretched to `after`."""
    x, y = after[1] / before[1], after[0] / before[0]
    return intrinsics.new_tensor([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]) @ intrinsics


def from_field_of_view(degrees: float, height: int, width: int) -> Tensor:
    """With that angle across both the width and the height, and the principal point in the middle."""
    focal = 0.5 / math.tan(math.radians(degrees) / 2)
    return torch.tensor(
        [[focal * width, 0, (width - 1) / 2], [0, focal * height, (height - 1) / 2], [0, 0, 1]]
    )


def look_up(image: Tensor, points: Tensor, intrinsics: Tensor) -> tuple[Tensor, Tensor]:
    """The value of the pixel of (..., H, W) that each point falls on, and whether it falls on any."""
    height, width = image.shape[-2:]
    column, row = project(points, intrinsics).round().unbind(-1)
    inside = (points[..., 2] > 0) & (column >= 0) & (column < width) & (row >= 0) & (row < height)
    index = torch.where(inside, row * width + column, 0).long()
    return image.flatten(-2).expand(*index.shape[:-1], -1).gather(-1, index), inside


def depth_error(points: Tensor, depth: Tensor, intrinsics: Tensor) -> Tensor:
    """How far each point, in a view's frame, is from the surface that the view has there; or NaN."""
    seen, inside = look_up(depth, points, intrinsics)
    return torch.where(inside & (seen > 0), (points[..., 2] - seen).abs(), torch.nan)


def is_seen(points: Tensor, depth: Tensor, intrinsics: Tensor) -> Tensor:
    """Whether each point is on a surface of the view, neither hidden nor out of frame."""
    return depth_error(points, depth, intrinsics) < 0.05 * points[..., 2]
