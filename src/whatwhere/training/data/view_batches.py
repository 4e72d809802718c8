"""Batches of posed RGB-D views, each view with the voxel grid that it is put in."""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import PositiveInt
from scipy.spatial.transform import Rotation
from torch import Tensor

from whatwhere._storage.cache import Cache
from whatwhere.geometry import cameras, grids
from whatwhere.training.data.batches import Batch
from whatwhere.training.data.views import Views, open_views
from whatwhere.training.settings import RunSettings, Settings
from whatwhere.world.scenes import poses

N_CANDIDATES = 1000
"""The surface points of a sample."""
SHIFT = (0.15, 0.25)
"""The range of distances between two shifted grids, as a share of their side."""
_MAX_TURN_RADIANS = 0.2
_MAX_SIDE_METRES = 20.0
_JITTER_METRES = 0.2
_TIGHT_JITTER_SHARE = 0.04


class ViewSettings(Settings, frozen=True):
    """How posed RGB-D views are drawn and augmented."""

    views: PositiveInt = 1
    """How many are remembered, to predict one more."""
    shift: bool = True
    """Move and turn the two grids against each other."""
    augment: bool = True
    """Recolour and mirror the scenes."""


class Sample(NamedTuple):
    """The views to remember and, last, the target. In a batch, each field has one more axis."""

    colour: Tensor
    """(n_views, 3, H, W)"""
    depth: Tensor
    """(n_views, H, W)"""
    intrinsics: Tensor
    """(n_views, 3, 3)"""
    cubes: Tensor
    """(n_views, 4, 4): from each camera to its grid."""
    to_memory: Tensor
    """(n_views, 4, 4): from each camera to the memory's grid, which is the first view's."""
    pixels: Tensor
    """(n_points,): flat indices into the target, drawn among those that lie in its grid."""


class ViewBatches:
    """Batches that have the fields of `Sample`."""

    classes = ()

    def __init__(self, source: str, settings: RunSettings, cache: Cache) -> None:
        self._source = open_views(source, cache)
        self._settings: ViewSettings = settings.data
        self._architecture = settings.architecture
        self.digest = self._source.digest
        self.notes = self._source.notes

    def batch(self, rng: np.random.Generator, size: int, share: slice, *, held_out: bool) -> Batch:
        samples = [self._sample(sample_rng, held_out) for sample_rng in rng.spawn(size)[share]]
        return {
            name: torch.stack([getattr(sample, name) for sample in samples])
            for name in Sample._fields
        }

    def _sample(self, rng: np.random.Generator, held_out: bool) -> Sample:
        n_views = self._settings.views + 1
        views = self._source.draw(rng, n_views, self._architecture.size, held_out=held_out)
        if self._settings.augment and not held_out:
            views = augment_views(views, rng)
        # Held-out grids are always shifted, or the measure would reward position.
        shift = self._settings.shift or held_out
        return make_sample(views, rng, tight=self._architecture.tight, shift=shift)


def augment_views(views: Views, rng: np.random.Generator) -> Views:
    """Make another scene from the same views: recoloured, and mirrored half of the time."""
    channel_gains = rng.uniform(0.7, 1.3, (3, 1, 1))
    view_gains = rng.uniform(0.85, 1.15, (len(views.depth), 1, 1, 1))
    gains = torch.from_numpy(channel_gains * view_gains).float()
    colour = (views.colour[:, rng.permutation(3)] * gains).clamp(max=1)
    if rng.random() < 0.5:
        return views._replace(colour=colour)
    intrinsics = views.intrinsics.clone()
    intrinsics[:, 0, 2] = views.depth.shape[-1] - 1 - intrinsics[:, 0, 2]
    mirror = torch.diag(torch.tensor([-1.0, 1, 1, 1]))
    return Views(colour.flip(-1), views.depth.flip(-1), intrinsics, mirror @ views.poses @ mirror)


def make_sample(views: Views, rng: np.random.Generator, *, tight: bool, shift: bool) -> Sample:
    """Place a grid around each view, and choose the target's surface points.

    With `shift`, the target's grid is moved and turned, so that position cannot give the answer.
    """
    cubes = _jittered_cubes(views, rng, tight)
    to_memory = cubes[0] @ views.poses
    cubes[-1] = _random_shift(rng) @ to_memory[-1] if shift else to_memory[-1]

    target_points = cameras.unproject(views.depth[-1], views.intrinsics[-1])
    is_inside = grids.is_inside(cameras.transform(cubes[-1], target_points))
    usable = np.flatnonzero(is_inside & (views.depth[-1].flatten() > 0))
    if len(usable) == 0:
        # A point outside the grid stands in, and is never counted.
        usable = np.zeros(1, int)
    pixels = torch.from_numpy(np.resize(rng.permutation(usable), N_CANDIDATES))
    return Sample(views.colour, views.depth, views.intrinsics, cubes, to_memory, pixels)


def _jittered_cubes(views: Views, rng: np.random.Generator, tight: bool) -> Tensor:
    """(n_views, 4, 4): from each camera to a cube around its points. All have the same side."""
    centres, sides = grids.fit(views.depth, views.intrinsics, tight=tight)
    side = sides.max().clamp(max=_MAX_SIDE_METRES)
    if tight:
        deviation = _TIGHT_JITTER_SHARE * float(side)
    else:
        deviation = _JITTER_METRES
        centres[:, 2] = side / 2
    jitter = torch.from_numpy(rng.normal(0, deviation, centres.shape)).float()
    return grids.cube_at(centres + jitter, side.expand(len(sides)))


def _random_shift(rng: np.random.Generator) -> Tensor:
    """(4, 4): a rigid motion in grid coordinates, in which the side is 2."""
    direction = Rotation.random(random_state=rng)
    translation = direction.apply([2 * rng.uniform(*SHIFT), 0, 0])
    rotation_vector = rng.uniform(-_MAX_TURN_RADIANS, _MAX_TURN_RADIANS, 3) / 3**0.5
    rotation = Rotation.from_rotvec(rotation_vector).as_matrix()
    return torch.from_numpy(poses(rotation, translation)).float()
