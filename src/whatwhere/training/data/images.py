"""Batches of images: from any folder, the colour images of RGB-D scenes, or the generated world."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from whatwhere._io import images
from whatwhere._storage.hashing import digest, file_digest
from whatwhere._utils.arrays import Pixels, generator
from whatwhere._utils.errors import InputError
from whatwhere._utils.parallel import thread_map
from whatwhere._utils.vocabulary import WORLD
from whatwhere.datasets.stimuli.collect import File, Stimulus, media_files, with_white
from whatwhere.training.data.augment import N_DRAWS
from whatwhere.training.data.rgbd_layouts import find_scenes
from whatwhere.training.data.views import FolderViews, WorldViews
from whatwhere.training.objective import Batch, Settings

_HELD_OUT_SHARE = 0.1
_MARGIN = 1.25
"""Images are kept this much larger than the views that are cropped from them."""
_KEPT_BYTES = 1 << 30


class ImageSettings(Settings, frozen=True):
    depth: PositiveInt
    width: PositiveInt
    size: PositiveInt = 224
    head: PositiveInt = 2048
    """The width of the head's hidden layers."""
    smallest_crop: NonNegativeFloat
    """As a share of the image's area."""


class ImageSampler:
    def __init__(self, data: str, size: int, n_views: int) -> None:
        self._side, self._n_views = round(_MARGIN * size), n_views
        self.digest, self.notes = WORLD, list[str]()
        self._sides = None if data == WORLD else self._list(Path(data))
        self._image = functools.lru_cache(_KEPT_BYTES // (3 * self._side**2))(self._resized)

    def _list(self, root: Path) -> list[list[Callable[[], Pixels]]]:
        """The training and the held-out images. Of RGB-D scenes, those that a GRNN would get."""
        if root.exists() and any(
            path.is_dir() or not media_files(root, images.SUFFIXES) for path, _ in find_scenes(root)
        ):
            scenes = FolderViews(root)
            self.digest, self.notes = scenes.digest, scenes.notes
            return [
                [view.colour for scene in side for view in scene.views]
                for side in (scenes.training, scenes.validation)
            ]
        files = media_files(root, images.SUFFIXES)
        distinct = dict(zip(thread_map(file_digest, files), files, strict=True))
        if len(distinct) < 2:
            raise InputError(f"{root} must be a folder of two or more different images, or world.")
        self.digest, order = (
            digest(list(distinct)),
            generator(0, "stills").permutation(len(distinct)),
        )
        # The whole set settles which value is white, so that a dark image stays dark.
        stimuli = with_white([Stimulus("", File(path)) for path in distinct.values()], None)
        readers: list[Callable[[], Pixels]] = [
            functools.partial(_first_frame, stimuli[index]) for index in order
        ]
        n_held = max(1, round(_HELD_OUT_SHARE * len(readers)))
        self.notes = [f"{len(readers):,} images are used, with {n_held:,} held out."]
        return [readers[n_held:], readers[:n_held]]

    def _resized(self, read: Callable[[], Pixels]) -> Tensor:
        image = torch.from_numpy(read()).movedim(-1, 0)[None]
        return functional.interpolate(image, self._side, mode="bilinear", antialias=True)[0]

    def batch(self, rng: np.random.Generator, size: int, share: slice, *, held_out: bool) -> Batch:
        draws = torch.from_numpy(rng.random((size, self._n_views, N_DRAWS), np.float32)[share])
        if self._sides is None:
            return {"images": WorldViews.stills(rng, size, share, self._side), "draws": draws}
        own = self._sides[held_out]
        chosen = np.resize(rng.choice(len(own), min(size, len(own)), replace=False), size)[share]
        return {
            "images": torch.stack(thread_map(self._image, [own[index] for index in chosen])),
            "draws": draws,
        }


def _first_frame(stimulus: Stimulus) -> Pixels:
    assert stimulus.source
    read = next(stimulus.source.frames())
    return read()


def spread(features: Tensor) -> Tensor:
    """Near 1 where unit-length features fill their space, and 0 where they have collapsed."""
    return (
        functional.normalize(features.detach().float(), dim=1).var(dim=0, correction=0).sum().sqrt()
    )
