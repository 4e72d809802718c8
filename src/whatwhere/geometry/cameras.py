"""Pinhole cameras and rigid motions, for tensors with any leading axes.

A camera's x is right, y is down and z is forward. Poses are camera to world, in metres. Depth is
along z, and 0 where unknown. Intrinsics are (..., 3, 3); the middle of the first pixel is (0, 0).
"""

import math

import torch
from torch import Tensor

_DEPTH_TOLERANCE = 0.05
"""A point is on a surface if their depths differ by less than this share."""


def transform(matrix: Tensor, points: Tensor) -> Tensor:
    """Apply (..., 4, 4) to (..., n_points, 3)."""
    return points @ matrix[..., :3, :3].mT + matrix[..., None, :3, 3]


def project(points: Tensor, intrinsics: Tensor) -> Tensor:
    """Take (..., n_points, 3) in the camera's frame to (..., n_points, 2) pixels, column first."""
    at_unit_depth = points / points[..., 2:].clamp(min=1e-6)
    return (at_unit_depth @ intrinsics.mT)[..., :2]


def unproject(depth: Tensor, intrinsics: Tensor) -> Tensor:
    """Take a (..., height, width) depth map to (..., height * width, 3) in the camera's frame."""
    height, width = depth.shape[-2:]
    rows, columns = torch.meshgrid(
        torch.arange(height).to(depth), torch.arange(width).to(depth), indexing="ij"
    )
    pixels = torch.stack([columns, rows, torch.ones_like(rows)], dim=-1).flatten(0, 1)
    at_unit_depth = pixels @ intrinsics.inverse().mT
    return at_unit_depth * depth.flatten(-2)[..., None]


def resized(intrinsics: Tensor, before: tuple[int, ...], after: tuple[int, ...]) -> Tensor:
    """The intrinsics once an image of (height, width) `before` is stretched to `after`."""
    scale_x = after[1] / before[1]
    scale_y = after[0] / before[0]
    stretch = [[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]]
    return intrinsics.new_tensor(stretch) @ intrinsics


def from_field_of_view(degrees: float, height: int, width: int) -> Tensor:
    """Intrinsics with that angle across both width and height, and a central principal point."""
    focal = 0.5 / math.tan(math.radians(degrees) / 2)
    return torch.tensor(
        [[focal * width, 0, (width - 1) / 2], [0, focal * height, (height - 1) / 2], [0, 0, 1]]
    )


def look_up(image: Tensor, points: Tensor, intrinsics: Tensor) -> tuple[Tensor, Tensor]:
    """Read a (..., height, width) image where (..., n_points, 3) in the camera's frame project.

    Returns
    -------
    values : (..., n_points)
        Of the nearest pixel; meaningless for a point that is not in the frame.
    in_frame : (..., n_points)
    """
    height, width = image.shape[-2:]
    column, row = project(points, intrinsics).round().unbind(-1)
    in_front = points[..., 2] > 0
    in_frame = in_front & (column >= 0) & (column < width) & (row >= 0) & (row < height)
    index = torch.where(in_frame, row * width + column, 0).long()
    pixels = image.flatten(-2).expand(*index.shape[:-1], -1)
    return pixels.gather(-1, index), in_frame


def depth_error(points: Tensor, depth: Tensor, intrinsics: Tensor) -> Tensor:
    """(..., n_points): how far each point is from the view's surface there; NaN where it has none."""
    surface_depth, in_frame = look_up(depth, points, intrinsics)
    error = (points[..., 2] - surface_depth).abs()
    return torch.where(in_frame & (surface_depth > 0), error, torch.nan)


def is_seen(points: Tensor, depth: Tensor, intrinsics: Tensor) -> Tensor:
    """(..., n_points): whether each point is on a surface of the view, and so not hidden."""
    return depth_error(points, depth, intrinsics) < _DEPTH_TOLERANCE * points[..., 2]
