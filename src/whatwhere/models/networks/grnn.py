"""The geometry-aware recurrent network of Sarch et al. (2023), after Tung and Harley et al. (2019)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from whatwhere._utils import references
from whatwhere._utils.errors import InputError
from whatwhere.geometry import cameras, grids
from whatwhere.models.model import Model
from whatwhere.models.networks import sparse
from whatwhere.models.networks.gru import ConvGRU
from whatwhere.models.networks.norm import BatchNorm, conv_norm, folded

FIELD_OF_VIEW = 60.0
MAX_READ_VALUES = 200_000
_STAGES = (
    "block1",
    "pool1",
    "block2",
    "block3",
    "block4",
    "pool2",
    "block5",
    "block6",
    "block7",
    "projection",
)
LAYERS = (*_STAGES, "features", "occupancy")
_SPARSE_FROM, _N_SPARSE_STAGES = 96, 5


@dataclass(frozen=True)
class Architecture:
    grid: int = 144
    """Voxels along each side. Features have a quarter as many."""
    width: int = 32
    size: int = 256
    """Of a view, in pixels."""
    tight: bool = True
    """Fit the cube to the bulk of a view's points, not to the farthest."""
    merge: Literal["mean", "gru"] = "mean"
    """How the memory takes in several views."""
    inverse_depth: Literal["reciprocal", "subtract"] = "reciprocal"
    """How a depth model's output becomes depth."""

    def __post_init__(self) -> None:
        if self.grid % 16:
            raise InputError(f"The grid must be a multiple of 16, not {self.grid}.")


class Block(nn.Module):
    def __init__(self, n_in: int, width: int) -> None:
        super().__init__()
        self.conv1, self.norm1 = nn.Conv3d(n_in, width, 3, padding=1), BatchNorm(width)
        self.conv2, self.norm2 = nn.Conv3d(width, width, 3, padding=1), BatchNorm(width)
        self.skip = nn.Conv3d(n_in, width, 1) if n_in != width else None
        self.skip_norm = BatchNorm(width) if n_in != width else None

    def _skipped(self, x: Tensor) -> Tensor:
        return (
            x
            if self.skip is None or self.skip_norm is None
            else conv_norm(self.skip, self.skip_norm, x)
        )

    def forward(self, x: Tensor) -> Tensor:
        branch = conv_norm(self.conv2, self.norm2, conv_norm(self.conv1, self.norm1, x).relu_())
        return branch.add_(self._skipped(x)).relu_()

    def unpadded(self, tiles: Tensor, inside: Tensor) -> Tensor:
        """In evaluation, on tiles with a rim of two voxels, which may lie outside the grid."""
        branch = functional.conv3d(tiles, *folded(self.conv1, *self.norm1.running_affine())).relu_()
        branch.mul_(inside[..., 1:-1, 1:-1, 1:-1])
        branch = functional.conv3d(branch, *folded(self.conv2, *self.norm2.running_affine()))
        return branch.add_(self._skipped(tiles[..., 2:-2, 2:-2, 2:-2])).relu_()


class Encoder(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__()
        for name in _STAGES[:-1]:
            self.add_module(
                name,
                nn.MaxPool3d(2)
                if name.startswith("pool")
                else Block(width if len(self) else 4, width),
            )
        self.add_module(_STAGES[-1], nn.Conv3d(width, width, 1))

    def stages(self, grid: Tensor) -> Iterator[Tensor | sparse.Tiled]:
        """Each stage's output for one grid. In evaluation, a large grid's empty space is skipped."""
        n_sparse = 0 if self.training or grid.shape[-1] < _SPARSE_FROM else _N_SPARSE_STAGES
        changed, empty = (
            grid[:, 0] > 0,
            grid.new_zeros(1, *[sparse.EMPTY_SIZE] * 3, 4).movedim(-1, 1),
        )
        x: Tensor | sparse.Tiled = grid
        for index, stage in enumerate(self):
            if index < n_sparse and isinstance(stage, Block):
                changed, empty = sparse.spread(changed), stage(empty)
                x = sparse.on_tiles(
                    stage.unpadded, x if isinstance(x, Tensor) else x.dense(), changed, empty
                )
            elif isinstance(x, sparse.Tiled):
                x, empty = x.dense(stage), stage(empty)
                changed = changed.view(1, *(x.shape[-1], 2) * 3).any(dim=(2, 4, 6))
            else:
                x = stage(x)
            yield x


def shrunk(x: Tensor | sparse.Tiled) -> Tensor:
    """A layer as it is read: averaged by two until it has at most `MAX_READ_VALUES`."""
    n_channels, size = (
        (x.shape[1], x.shape[-1]) if isinstance(x, Tensor) else (x.tiles.shape[1], x.size)
    )
    factor = 1
    while n_channels * (size // factor) ** 3 > MAX_READ_VALUES:
        factor *= 2
    if isinstance(x, sparse.Tiled):
        return shrunk(x.dense(lambda part: functional.avg_pool3d(part, min(factor, sparse.TILE))))
    return functional.avg_pool3d(x, factor) if factor > 1 else x


class GRNN(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture, width = architecture, architecture.width
        self.encoder, self.occupancy_head = Encoder(width), nn.Conv3d(width, 1, 1)
        self.gru = (
            ConvGRU(width, nn.Conv3d, kernel=3, drop=0.0) if architecture.merge == "gru" else None
        )
        for name in LAYERS:
            self.add_module(name, nn.Identity())

    def encode(self, colour: Tensor, depth: Tensor, intrinsics: Tensor, cube: Tensor) -> Tensor:
        """(n, width, grid / 4, ...) for n views, each in its own cube; not yet of unit length."""
        with torch.autocast(depth.device.type, enabled=False):
            grid = grids.voxelize(colour, depth, intrinsics, cube, self.architecture.grid)
        return self.encoder(grid).float()

    def remember(self, features: Tensor, seen: Tensor) -> Tensor:
        """Merge (n, n_views, width, ...) features that are already in one frame.

        `seen`, (n, n_views, 1, ...), says which voxels each view has anything to say about.
        """
        if self.gru is None:
            # Where no view sees, the first one's guess stands.
            weights = seen + 1e-3 * (torch.arange(seen.shape[1]).to(features) == 0).view(
                -1, 1, 1, 1, 1
            )
            return (features * weights).sum(dim=1) / weights.sum(dim=1)
        state = features[:, 0]
        for view, mask in zip(features.unbind(1)[1:], seen.unbind(1)[1:], strict=True):
            state = torch.where(mask, self.gru(view, state).float(), state)
        return state

    def grids_of(self, rgbd: Tensor) -> Tensor:
        """From (n, 4, H, W) images: colour from 0 to 1, then depth in any unit."""
        colour, depth = rgbd[:, :3], rgbd[:, 3]
        intrinsics = (
            cameras.from_field_of_view(FIELD_OF_VIEW, *depth.shape[1:])
            .to(depth)
            .expand(len(depth), 3, 3)
        )
        cubes = grids.cube_at(*grids.fit(depth, intrinsics, tight=self.architecture.tight))
        return grids.voxelize(colour, depth, intrinsics, cubes, self.architecture.grid)

    def forward(self, rgbd: Tensor) -> Tensor:
        """Passes each of `LAYERS` through the submodule of its name, where it can be read."""
        layers = [self.get_submodule(name) for name in LAYERS]
        # One image at a time: the first block's output alone can take hundreds of megabytes.
        each = [[shrunk(x) for x in self.layers_of(self.grids_of(one))] for one in rgbd.split(1)]
        return [
            layer(torch.cat(own))
            for layer, own in zip(layers, zip(*each, strict=True), strict=True)
        ][-2]

    def layers_of(self, grid: Tensor) -> Iterator[Tensor | sparse.Tiled]:
        """The `LAYERS` of one grid, at full size."""
        for x in self.encoder.stages(grid):
            yield x
        assert isinstance(x, Tensor)
        yield (features := functional.normalize(x, dim=1))
        yield self.occupancy_head(features).sigmoid()

    def as_model(self, name: str) -> Model:
        return Model(
            self,
            name=name,
            size=self.architecture.size,
            mean=0.0,
            std=1.0,
            layers=LAYERS,
            channel_axis={"*": 0},
            depth=self.architecture.inverse_depth,
            citation=references.SARCH,
        )
