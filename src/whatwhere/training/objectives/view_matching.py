"""A GRNN's memory of some views against its features of another: for training, and for the probe."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from whatwhere.geometry import cameras, grids
from whatwhere.training.data.views import Views
from whatwhere.world.scenes import poses

MAX_SIDE, JITTER = 20.0, 0.2
"""Metres."""
TIGHT_JITTER = 0.04
"""As a share of the side."""
N_CANDIDATES = 1000
SHIFT, TURN = (0.15, 0.25), 0.2
"""How far apart two grids are set: as a share of their side, and in radians."""

type Encode = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
type Merge = Callable[[Tensor, Tensor], Tensor]


class Sample(NamedTuple):
    """The views to remember and, last, the one to predict. In a batch, the sample is the first axis."""

    colour: Tensor
    depth: Tensor
    intrinsics: Tensor
    cubes: Tensor
    """(n_views, 4, 4): each camera to its own grid."""
    to_memory: Tensor
    """(n_views, 4, 4): each camera to the memory's grid, which is the first view's."""
    pixels: Tensor
    """(n_points,) of the last view, drawn among those whose points lie in its grid."""


def make_sample(views: Views, rng: np.random.Generator, *, tight: bool, shift: bool) -> Sample:
    """With `shift`, the last view's grid is moved and turned, so that position cannot answer."""
    centres, sides = grids.fit(views.depth, views.intrinsics, tight=tight)
    side = sides.max().clamp(max=MAX_SIDE)
    if not tight:
        centres[:, 2] = side / 2
    jitter = rng.normal(0, TIGHT_JITTER * float(side) if tight else JITTER, centres.shape)
    cubes = grids.cube_at(centres + torch.from_numpy(jitter).float(), side.expand(len(sides)))
    to_memory = cubes[0] @ views.poses
    cubes[-1] = to_memory[-1]
    if shift:
        way = Rotation.random(random_state=rng).apply([2 * rng.uniform(*SHIFT), 0, 0])
        turn = Rotation.from_rotvec(rng.uniform(-TURN, TURN, 3) / 3**0.5).as_matrix()
        cubes[-1] = torch.from_numpy(poses(turn, way)).float() @ cubes[-1]
    points = cameras.transform(cubes[-1], cameras.unproject(views.depth[-1], views.intrinsics[-1]))
    usable = np.flatnonzero(grids.is_inside(points) & (views.depth[-1].flatten() > 0))
    # With none in the grid, one that is outside stands in, and is never counted.
    usable = usable if len(usable) else np.zeros(1, int)
    pixels = np.resize(rng.permutation(usable), N_CANDIDATES)
    return Sample(
        views.colour, views.depth, views.intrinsics, cubes, to_memory, torch.from_numpy(pixels)
    )


def stacked(samples: list[Sample]) -> Sample:
    return Sample(*map(torch.stack, zip(*samples, strict=True)))


def encode_views(encode: Encode, batch: Sample, views: slice) -> Tensor:
    """(n, n_views, width, ...), each view in its own grid."""
    inputs = (field[:, views].flatten(0, 1) for field in batch[:4])
    return encode(*inputs).unflatten(0, (len(batch.depth), -1))


def memory_of(merge: Merge, features: Tensor, batch: Sample) -> Tensor:
    """The features of the first few views, moved by their poses into one grid, and merged."""
    n_views, size = features.shape[1], features.shape[-1]
    if n_views == 1:
        return features[:, 0]
    _, depth, intrinsics, cubes, to_memory = (
        field[:, :n_views].flatten(0, 1) for field in batch[:5]
    )
    moves = to_memory @ cubes.inverse()
    moved = grids.warp(features.flatten(0, 1), moves).view(features.shape)
    covered = grids.is_inside(cameras.transform(moves.inverse(), grids.centres(size, moves)))
    seen = grids.in_view(depth, intrinsics, to_memory, size) & covered
    return merge(moved, seen.view(len(features), n_views, 1, size, size, size))


class Points(NamedTuple):
    """Surface points of the last view: each field is (n, n_points, ...)."""

    in_memory: Tensor
    in_target: Tensor
    """Grid coordinates."""
    covered: Tensor
    """Whether it lies in the memory's grid."""
    seen: Tensor
    """(n_remembered,) whether it does, and each remembered view sees it."""


def surface_points(batch: Sample) -> Points:
    points = cameras.unproject(batch.depth[:, -1], batch.intrinsics[:, -1]).take_along_dim(
        batch.pixels[..., None], dim=1
    )
    in_memory = cameras.transform(batch.to_memory[:, -1], points)
    in_target = cameras.transform(batch.cubes[:, -1], points)
    covered = grids.is_inside(in_memory) & grids.is_inside(in_target) & (points[..., 2] > 0)
    in_views = cameras.transform(batch.to_memory[:, :-1].inverse(), in_memory[:, None])
    seen = (
        cameras.is_seen(in_views, batch.depth[:, :-1], batch.intrinsics[:, :-1]).mT
        & covered[..., None]
    )
    return Points(in_memory, in_target, covered, seen)


def unit_features(grid: Tensor, points: Tensor) -> Tensor:
    return functional.normalize(grids.sample(functional.normalize(grid, dim=1), points), dim=-1)


def within_a_voxel(points: Tensor, size: int) -> Tensor:
    """(n, n_points, n_points), for a grid of `size`."""
    return torch.cdist(points, points) <= 2 / size


def hits(queries: Tensor, candidates: Tensor, near: Tensor) -> Tensor:
    """(n, n_points): whether the candidate nearest in features is `near` the query's own point."""
    return near.take_along_dim(
        torch.cdist(queries, candidates).argmin(dim=-1, keepdim=True), dim=-1
    )[..., 0]


def mean_where(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)
