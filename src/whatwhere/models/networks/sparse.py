"""Residual blocks on a grid that is almost empty.

Far from any occupied voxel, a block's output is what it would be for a grid with nothing in it. So
only the tiles near a surface are computed, and the rest is copied from a small empty grid.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from whatwhere._utils.parallel import spans

TILE = 8
"""Voxels along a tile's side."""
REACH = 2
"""The radius of a block's receptive field, in voxels."""
EMPTY_SIZE = 40
"""Large enough for its middle to be out of reach of its faces, through the first four blocks."""
_TILES_AT_ONCE = 32


def enlarge(empty: Tensor, size: int) -> Tensor:
    """Repeat the middle of a small (1, C, s, s, s) along each axis, to (size, size, size, C)."""
    small_size = empty.shape[-1]
    middle = small_size // 2
    position = torch.arange(size, device=empty.device)
    from_start = position.clamp(max=middle)
    from_end = (position - size + small_size).clamp(min=middle)
    index = torch.where(position < size // 2, from_start, from_end)
    grid = empty[0].movedim(0, -1)
    for axis in (2, 1, 0):
        grid = grid.index_select(axis, index)
    return grid


def dilate(mask: Tensor) -> Tensor:
    """Extend a boolean (n, size, size, size) by `REACH` voxels along each axis."""
    for axis in (1, 2, 3):
        padded = functional.pad(mask.movedim(axis, -1), (REACH, REACH)).movedim(-1, axis)
        mask = mask.clone()
        for offset in range(2 * REACH + 1):
            mask |= padded.narrow(axis, offset, mask.shape[axis])
    return mask


def any_in_cells(mask: Tensor, side: int) -> Tensor:
    """Max pool one boolean (1, size, size, size) over cubes of `side`, dropping the first axis."""
    n_cells = mask.shape[-1] // side
    return mask.view(n_cells, side, n_cells, side, n_cells, side).any(dim=(1, 3, 5))


@dataclass(frozen=True)
class Tiled:
    """A (1, C, size, size, size) grid, as the tiles in which it differs from an empty one."""

    size: int
    places: Tensor
    """(n_tiles, 3): z, y and x, counted in tiles."""
    tiles: Tensor
    """(n_tiles, C, TILE, TILE, TILE)"""
    empty: Tensor
    """The same layer's output for a small empty grid."""

    def dense(self, pool: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
        """Build the whole grid, already pooled. The pool's windows must not straddle tiles."""
        tiles = pool(self.tiles)
        n_along = self.size // TILE
        side = tiles.shape[-1]
        grid = enlarge(pool(self.empty), n_along * side)
        by_tile = grid.view(n_along, side, n_along, side, n_along, side, -1)
        z, y, x = self.places.T
        by_tile[z, :, y, :, x] = tiles.movedim(1, -1)
        return grid.movedim(-1, 0)[None]


def on_tiles(
    block: Callable[[Tensor, Tensor], Tensor], grid: Tensor, changed: Tensor, empty: Tensor
) -> Tiled:
    """Compute a block's output for one (1, C, size, size, size) grid.

    `changed` marks the voxels at which that can differ from `empty`. `block` is given tiles with
    a margin of `REACH`, and a mask of their voxels that lie inside the grid.
    """
    size = grid.shape[-1]
    places = any_in_cells(changed, TILE).nonzero()
    output = empty.new_empty(len(places), TILE, TILE, TILE, empty.shape[1]).movedim(-1, 1)
    voxels = grid[0].movedim(0, -1).flatten(0, 2)  # (size ** 3, C)
    offsets = torch.arange(-REACH, TILE + REACH, device=grid.device)
    for chunk in spans(len(places), _TILES_AT_ONCE):
        coordinates = places[chunk, :, None] * TILE + offsets  # (n_tiles, 3, n_offsets)
        z, y, x = _on_three_axes(coordinates.clamp(0, size - 1))
        z_inside, y_inside, x_inside = _on_three_axes((coordinates >= 0) & (coordinates < size))
        inside = (z_inside & y_inside & x_inside)[..., None].to(grid.dtype)
        tiles = functional.embedding((z * size + y) * size + x, voxels).mul_(inside)
        output[chunk] = block(tiles.movedim(-1, 1), inside.movedim(-1, 1))
    return Tiled(size, places, output, empty)


def _on_three_axes(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Split (n, 3, side) into three arrays that broadcast to (n, side, side, side)."""
    z, y, x = values.unbind(1)
    return z[:, :, None, None], y[:, None, :, None], x[:, None, None, :]
