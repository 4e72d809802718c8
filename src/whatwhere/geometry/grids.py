"""Voxel grids, ordered (n_views, n_channels, z, y, x), with `size` voxels a side.

A cube is a 4 x 4 matrix that takes a camera's points to grid coordinates (x, y, z), in which the
grid's faces are at -1 and 1. Throughout, `depth` is (n_views, height, width), `intrinsics` is
(n_views, 3, 3) and `cube` is (n_views, 4, 4).
"""

import torch
from torch import Tensor
from torch.nn import functional

from whatwhere.geometry.cameras import look_up, project, transform, unproject


def cube_at(centre: Tensor, side: Tensor) -> Tensor:
    """(n_views, 4, 4) cubes, from their (n_views, 3) centres and (n_views,) sides in metres."""
    scale = 2 / side
    cube = torch.diag_embed(torch.stack([scale, scale, scale, torch.ones_like(side)], dim=-1))
    cube[:, :3, 3] = -2 * centre / side[:, None]
    return cube


def fit(depth: Tensor, intrinsics: Tensor, *, tight: bool) -> tuple[Tensor, Tensor]:
    """The (n_views, 3) centre and (n_views,) side of a cube around each view's points.

    A loose one reaches from the camera to the largest coordinate. A few far points then leave most
    of it empty; a tight one is a fifth wider than the middle 90% of the points.
    """
    points = unproject(depth, intrinsics)
    if not tight:
        side = points.abs().amax(dim=(1, 2))
        zero = torch.zeros_like(side)
        return torch.stack([zero, zero, side / 2], dim=-1), side
    known = points.where(points[..., 2:] > 0, torch.nan)
    low, high = known.nanquantile(points.new_tensor([0.05, 0.95]), dim=1)
    side = 1.2 * (high - low).amax(dim=-1).clamp(min=1e-6)
    return (low + high) / 2, side


def is_inside(points: Tensor) -> Tensor:
    """(...): whether each of (..., 3) grid coordinates lies in the grid."""
    return (points.abs() <= 1).all(dim=-1)


def centres(size: int, like: Tensor) -> Tensor:
    """(size ** 3, 3) grid coordinates of every voxel, with the dtype and device of `like`."""
    axis = _cell_centres(torch.arange(size).to(like), size)
    return torch.cartesian_prod(axis, axis, axis).flip(-1)


def voxelize(colour: Tensor, depth: Tensor, intrinsics: Tensor, cube: Tensor, size: int) -> Tensor:
    """(n_views, 4, size, size, size): occupancy, and occupancy times the colour less a half.

    `colour` is (n_views, 3, height, width), from 0 to 1. A voxel takes the colour that its centre
    projects onto.
    """
    n_views, _, height, width = colour.shape
    occupied = _surface_voxels(depth, intrinsics, cube, size)
    grid = colour.new_zeros(n_views, size**3, 4)
    for view in range(n_views):
        index = occupied[view].nonzero()[:, 0]
        z, y, x = torch.unravel_index(index, (size, size, size))
        in_grid = _cell_centres(torch.stack([x, y, z], dim=-1), size)
        pixels = project(transform(cube[view].inverse(), in_grid), intrinsics[view])
        in_image = _cell_centres(pixels, pixels.new_tensor([width, height]))
        sampled = functional.grid_sample(
            colour[view, None], in_image[None, None], padding_mode="border", align_corners=False
        )
        grid[view, index, 0] = 1
        grid[view, index, 1:] = sampled[0, :, 0].T - 0.5
    return grid.unflatten(1, (size, size, size)).movedim(-1, 1)


def sample(grid: Tensor, points: Tensor) -> Tensor:
    """(n_views, n_points, n_channels): `grid` interpolated at (n_views, n_points, 3) coordinates."""
    values = functional.grid_sample(
        grid, points[:, None, None], padding_mode="border", align_corners=False
    )
    return values[:, :, 0, 0].mT


def warp(grid: Tensor, old_to_new: Tensor) -> Tensor:
    """`grid` moved by (n_views, 4, 4) to new coordinates; zero where the old one does not reach."""
    in_old = transform(old_to_new.inverse(), centres(grid.shape[-1], old_to_new))
    values = sample(grid, in_old) * is_inside(in_old)[..., None]
    return values.mT.reshape(grid.shape)


def in_view(depth: Tensor, intrinsics: Tensor, cube: Tensor, size: int) -> Tensor:
    """(n_views, size ** 3): the voxels that a view sees, up to two voxels behind its surfaces."""
    to_camera = cube.inverse()
    points = transform(to_camera, centres(size, cube))
    surface_depth, in_frame = look_up(depth, points, intrinsics)
    voxel_side = 2 * to_camera[:, :3, 0].norm(dim=-1, keepdim=True) / size
    is_visible = in_frame & (points[..., 2] < surface_depth + 2 * voxel_side)
    return _surface_voxels(depth, intrinsics, cube, size) | is_visible


def occupied_and_free(
    depth: Tensor, intrinsics: Tensor, cube: Tensor, size: int
) -> tuple[Tensor, Tensor]:
    """(n_views, size ** 3) each: the voxels where rays ended, and those that they crossed."""
    points = unproject(depth, intrinsics)
    has_depth = depth.flatten(1) > 0
    # About four rays to a column of voxels. An odd stride does not keep to a few image columns.
    stride = max(1, points.shape[1] // (4 * size**2)) | 1
    fractions = torch.linspace(0, 1, 2 * size).to(points)[:-1, None, None]
    along_rays = (points[:, None, ::stride] * fractions).flatten(1, 2)
    ray_has_depth = has_depth[:, ::stride].repeat(1, len(fractions))
    occupied = _voxels_holding(transform(cube, points), has_depth, size)
    crossed = _voxels_holding(transform(cube, along_rays), ray_has_depth, size)
    return occupied, crossed


def _cell_centres(index: Tensor, size: Tensor | int) -> Tensor:
    """From the index of a voxel or pixel to its centre, where the outer edges are at -1 and 1."""
    return (2 * index + 1) / size - 1


def _surface_voxels(depth: Tensor, intrinsics: Tensor, cube: Tensor, size: int) -> Tensor:
    """(n_views, size ** 3): the voxels that hold a point of the depth map."""
    points = transform(cube, unproject(depth, intrinsics))
    return _voxels_holding(points, depth.flatten(1) > 0, size)


def _voxels_holding(points: Tensor, valid: Tensor, size: int) -> Tensor:
    """(n_views, size ** 3): the voxels that hold any `valid` one of (n_views, n_points, 3)."""
    x, y, z = ((points + 1) * size / 2).long().clamp(0, size - 1).unbind(-1)
    # A point on a face of the grid counts, whichever way it was rounded.
    counts = valid & is_inside(points * (1 - 1e-5))
    # The other points go to one spare voxel, which is cut off.
    spare = size**3
    index = torch.where(counts, (z * size + y) * size + x, spare)
    voxels = valid.new_zeros(len(points), spare + 1)
    return voxels.scatter_(1, index, True)[:, :spare]
