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

TILE, REACH = 8, 2
EMPTY_SIZE = 40
"""Large enough for its middle to be out of reach of its faces, through the first four blocks."""
_TILES_AT_ONCE = 32


def enlarged(empty: Tensor, size: int) -> Tensor:
    """(1, C, s, s, s) to (size, size, size, C), by repeating its middle along each axis."""
    small = empty.shape[-1]
    index = torch.arange(size, device=empty.device)
    index = torch.where(
        index < size // 2, index.clamp(max=small // 2), (index - size + small).clamp(min=small // 2)
    )
    return (
        empty[0].movedim(0, -1).index_select(2, index).index_select(1, index).index_select(0, index)
    )


def spread(changed: Tensor) -> Tensor:
    """The voxels of (n, size, size, size) within a block's reach of a changed one."""
    for axis in (1, 2, 3):
        padded = functional.pad(changed.movedim(axis, -1), (REACH, REACH)).movedim(-1, axis)
        changed = changed.clone()
        for offset in range(2 * REACH + 1):
            changed |= padded.narrow(axis, offset, changed.shape[axis])
    return changed


@dataclass(frozen=True)
class Tiled:
    """A (1, C, size, size, size) grid, as the tiles in which it differs from an empty one."""

    size: int
    places: Tensor
    """(n_tiles, 3)"""
    tiles: Tensor
    """(n_tiles, C, TILE, TILE, TILE)"""
    empty: Tensor

    def dense(self, pool: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
        """The whole grid after `pool`, whose windows must not straddle tiles. It is never made unpooled."""
        tiles, n = pool(self.tiles), self.size // TILE
        side, (k, j, i) = tiles.shape[-1], self.places.T
        out = enlarged(pool(self.empty), n * side)
        out.view(*(n, side) * 3, -1)[k, :, j, :, i] = tiles.movedim(1, -1)
        return out.movedim(-1, 0)[None]


def on_tiles(
    block: Callable[[Tensor, Tensor], Tensor], x: Tensor, changed: Tensor, empty: Tensor
) -> Tiled:
    """A block's output for one (1, C, size, size, size), given where it can differ from `empty`."""
    size = x.shape[-1]
    places = changed.view((size // TILE, TILE) * 3).any(dim=(1, 3, 5)).nonzero()
    out = empty.new_empty(len(places), TILE, TILE, TILE, empty.shape[1]).movedim(-1, 1)
    voxels, around = (
        x[0].movedim(0, -1).flatten(0, 2),
        torch.arange(-REACH, TILE + REACH, device=x.device),
    )
    for part in spans(len(places), _TILES_AT_ONCE):
        along = places[part, :, None] * TILE + around
        (z, y, c), (in_z, in_y, in_c) = (
            (own[:, 0, :, None, None], own[:, 1, None, :, None], own[:, 2, None, None, :])
            for own in (along.clamp(0, size - 1), (along >= 0) & (along < size))
        )
        inside = (in_z & in_y & in_c)[..., None].to(x.dtype)
        tiles = functional.embedding((z * size + y) * size + c, voxels).mul_(inside)
        out[part] = block(tiles.movedim(-1, 1), inside.movedim(-1, 1))
    return Tiled(size, places, out, empty)
