"""Voxel grids, ordered (n, channel, z, y, x).

A cube is a 4 x 4 matrix that takes a camera's points to grid coordinates, in which the grid's faces
are at -1 and 1.
"""

import torch
from torch import Tensor
from torch.nn import functional

from whatwhere.geometry.cameras import look_up, project, transform, unproject


def cube_at(centre: Tensor, side: Tensor) -> Tensor:
    """(n, 4, 4), from (n, 3) and (n,)."""
    cube = torch.diag_embed(torch.stack([2 / side] * 3 + [torch.ones_like(side)], dim=-1))
    cube[:, :3, 3] = -2 * centre / side[:, None]
    return cube


def fit(depth: Tensor, intrinsics: Tensor, *, tight: bool) -> tuple[Tensor, Tensor]:
    """The centre and side of a cube for each (n, H, W) view.

    A loose one reaches from the camera to the largest coordinate. A few far points then leave most
    of it empty; a tight one is a fifth wider than the middle 90% of the points.
    """
    points = unproject(depth, intrinsics)
    if not tight:
        side = points.abs().amax(dim=(1, 2))
        return functional.pad(side[:, None] / 2, (2, 0)), side
    known = points.where(points[..., 2:] > 0, torch.nan)
    low, high = known.nanquantile(points.new_tensor([0.05, 0.95]), dim=1)
    return (low + high) / 2, 1.2 * (high - low).amax(dim=-1).clamp(min=1e-6)


def is_inside(points: Tensor) -> Tensor:
    return (points.abs() <= 1).all(dim=-1)


def centres(size: int, like: Tensor) -> Tensor:
    """(size ** 3, 3) grid coordinates of every voxel, in the grid's order."""
    axis = (2 * torch.arange(size).to(like) + 1) / size - 1
    return torch.cartesian_prod(axis, axis, axis).flip(-1)


def mark(points: Tensor, valid: Tensor, size: int) -> Tensor:
    """(n, size ** 3): the voxels that hold any of the (n, n_points, 3) that are `valid`."""
    x, y, z = ((points + 1) * size / 2).long().clamp(0, size - 1).unbind(-1)
    index = torch.where(valid & is_inside(points * (1 - 1e-5)), (z * size + y) * size + x, size**3)
    return valid.new_zeros(len(points), size**3 + 1).scatter_(1, index, True)[:, :-1]


def voxelize(colour: Tensor, depth: Tensor, intrinsics: Tensor, cube: Tensor, size: int) -> Tensor:
    """(n, 4, size, size, size): occupancy, and occupancy times the colour less a half.

    `colour` is (n, 3, H, W), from 0 to 1. A voxel takes the colour that its centre projects onto.
    """
    occupied = mark(transform(cube, unproject(depth, intrinsics)), depth.flatten(1) > 0, size)
    grid = colour.new_zeros(len(depth), size**3, 4)
    for own, voxels, image, camera, to_grid in zip(
        grid, occupied, colour, intrinsics, cube, strict=True
    ):
        index = voxels.nonzero()[:, 0]
        middle = (
            2 * torch.stack(torch.unravel_index(index, (size,) * 3)[::-1], dim=-1) + 1
        ) / size - 1
        pixels = project(transform(to_grid.inverse(), middle), camera)
        at = (2 * pixels + 1) / pixels.new_tensor(image.shape[:0:-1]) - 1
        seen = functional.grid_sample(
            image[None], at[None, None], padding_mode="border", align_corners=False
        )
        own[index] = functional.pad(seen[0, :, 0].T - 0.5, (1, 0), value=1.0)
    return grid.unflatten(1, (size,) * 3).movedim(-1, 1)


def sample(grid: Tensor, points: Tensor) -> Tensor:
    """(n, n_points, n_channels): `grid` interpolated at (n, n_points, 3) grid coordinates."""
    values = functional.grid_sample(
        grid, points[:, None, None], padding_mode="border", align_corners=False
    )
    return values[:, :, 0, 0].mT


def warp(grid: Tensor, old_to_new: Tensor) -> Tensor:
    """`grid` in new grid coordinates; zero where the old grid does not reach."""
    points = transform(old_to_new.inverse(), centres(grid.shape[-1], old_to_new))
    return (sample(grid, points) * is_inside(points)[..., None]).mT.reshape(grid.shape)


def in_view(depth: Tensor, intrinsics: Tensor, cube: Tensor, size: int) -> Tensor:
    """(n, size ** 3): voxels that a view sees, up to two voxels behind its surfaces."""
    to_camera = cube.inverse()
    points = transform(to_camera, centres(size, cube))
    surface, inside = look_up(depth, points, intrinsics)
    voxel = 2 * to_camera[:, :3, 0].norm(dim=-1, keepdim=True) / size
    at_surface = mark(transform(cube, unproject(depth, intrinsics)), depth.flatten(1) > 0, size)
    return at_surface | (inside & (points[..., 2] < surface + 2 * voxel))


def occupied_and_free(
    depth: Tensor, intrinsics: Tensor, cube: Tensor, size: int
) -> tuple[Tensor, Tensor]:
    """(n, size ** 3) each: the voxels where rays ended, and those that they crossed."""
    points, valid = unproject(depth, intrinsics), depth.flatten(1) > 0
    step = max(1, points.shape[1] // (4 * size**2)) | 1
    shares = torch.linspace(0, 1, 2 * size).to(points)[:-1, None, None]
    along = (points[:, None, ::step] * shares).flatten(1, 2)
    crossed = mark(transform(cube, along), valid[:, ::step].repeat(1, len(shares)), size)
    return mark(transform(cube, points), valid, size), crossed
