"""Matching a GRNN's memory of some views to its features of another, in training and in the probe."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from whatwhere.geometry import cameras, grids
from whatwhere.training.data.view_batches import N_CANDIDATES, SHIFT, Sample, make_sample

__all__ = [
    "N_CANDIDATES",
    "SHIFT",
    "Points",
    "Sample",
    "encode_views",
    "hits",
    "make_sample",
    "mean_where",
    "memory_of",
    "surface_points",
    "unit_features",
    "within_a_voxel",
]

type Encode = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""Such as `GRNN.encode`."""
type Merge = Callable[[Tensor, Tensor], Tensor]
"""Such as `GRNN.remember`."""


def encode_views(encode: Encode, batch: Sample, views: slice) -> Tensor:
    """Encode some views of each sample, each in its grid: (n, n_views, width, *voxels)."""
    fields = (batch.colour, batch.depth, batch.intrinsics, batch.cubes)
    features = encode(*(field[:, views].flatten(0, 1) for field in fields))
    return features.unflatten(0, (len(batch.depth), -1))


def memory_of(merge: Merge, features: Tensor, batch: Sample) -> Tensor:
    """Move the features of the first few views into one grid by their poses, and merge them.

    `features` is (n, n_views, width, *voxels), and the memory is (n, width, *voxels).
    """
    n_samples, n_views = features.shape[:2]
    if n_views == 1:
        return features[:, 0]
    size = features.shape[-1]
    fields = (batch.depth, batch.intrinsics, batch.cubes, batch.to_memory)
    depth, intrinsics, cubes, to_memory = (field[:, :n_views].flatten(0, 1) for field in fields)
    grid_to_memory = to_memory @ cubes.inverse()
    moved = grids.warp(features.flatten(0, 1), grid_to_memory).view(features.shape)
    voxels = grids.centres(size, grid_to_memory)
    covered = grids.is_inside(cameras.transform(grid_to_memory.inverse(), voxels))
    seen = grids.in_view(depth, intrinsics, to_memory, size) & covered
    return merge(moved, seen.view(n_samples, n_views, 1, size, size, size))


class Points(NamedTuple):
    """Surface points of each sample's last view, the target."""

    in_memory: Tensor
    """(n, n_points, 3): coordinates in the memory's grid."""
    in_target: Tensor
    """(n, n_points, 3): coordinates in the target's grid."""
    covered: Tensor
    """(n, n_points): whether a point lies in both grids."""
    seen: Tensor
    """(n, n_points, n_remembered): whether it is covered, and each remembered view sees it."""


def surface_points(batch: Sample) -> Points:
    """Find where the chosen pixels of each last view lie, and which other views see them."""
    all_points = cameras.unproject(batch.depth[:, -1], batch.intrinsics[:, -1])
    points = all_points.take_along_dim(batch.pixels[..., None], dim=1)
    in_memory = cameras.transform(batch.to_memory[:, -1], points)
    in_target = cameras.transform(batch.cubes[:, -1], points)
    has_depth = points[..., 2] > 0
    covered = grids.is_inside(in_memory) & grids.is_inside(in_target) & has_depth
    in_cameras = cameras.transform(batch.to_memory[:, :-1].inverse(), in_memory[:, None])
    visible = cameras.is_seen(in_cameras, batch.depth[:, :-1], batch.intrinsics[:, :-1])
    return Points(in_memory, in_target, covered, visible.mT & covered[..., None])


def unit_features(grid: Tensor, points: Tensor) -> Tensor:
    """Interpolate (n, width, *voxels) at (n, n_points, 3): (n, n_points, width), of unit length."""
    interpolated = grids.sample(functional.normalize(grid, dim=1), points)
    return functional.normalize(interpolated, dim=-1)


def within_a_voxel(points: Tensor, size: int) -> Tensor:
    """Mark the pairs of points that are that close in a grid of `size`: (n, n_points, n_points)."""
    return torch.cdist(points, points) <= 2 / size


def hits(queries: Tensor, candidates: Tensor, near: Tensor) -> Tensor:
    """Mark the queries, (n, n_points), whose most similar candidate is `near` the right point."""
    most_similar = torch.cdist(queries, candidates).argmin(dim=-1, keepdim=True)
    return near.take_along_dim(most_similar, dim=-1)[..., 0]


def mean_where(values: Tensor, mask: Tensor) -> Tensor:
    """Average the values under a mask; 0 if it is empty."""
    return (values * mask).sum() / mask.sum().clamp(min=1)
