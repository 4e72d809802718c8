"""Batches of images: from any folder, the colour images of RGB-D scenes, or the generated world.

A batch has "images", uint8 (n, 3, side, side), and "draws", (n, n_views, N_DRAWS), from which
`augmented` makes each image's views.
"""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from whatwhere._io import images
from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest, file_digest
from whatwhere._utils.arrays import Pixels, generator
from whatwhere._utils.errors import InputError
from whatwhere._utils.parallel import thread_map
from whatwhere._utils.vocabulary import WORLD
from whatwhere.datasets.stimuli.collect import File, Stimulus, media_files, with_white
from whatwhere.training.data.augment import N_DRAWS
from whatwhere.training.data.batches import Batch, choose_distinct
from whatwhere.training.data.rgbd_layouts import find_scenes
from whatwhere.training.data.views import FolderViews, world_images

_HELD_OUT_SHARE = 0.1
_MARGIN = 1.25
"""Images are kept this much larger than the views that are cropped from them."""
_KEPT_BYTES = 1 << 30

type ReadImage = Callable[[], Pixels]


class ImageSampler:
    """Draws images for a network of `size`, each with the random numbers for `n_views` views."""

    classes = ()

    def __init__(self, source: str, size: int, cache: Cache, *, n_views: int) -> None:
        self._is_world = source == WORLD
        self._side = round(_MARGIN * size)
        self._n_views = n_views
        n_kept = _KEPT_BYTES // (3 * self._side**2)
        self._load = functools.lru_cache(n_kept)(self._read_resized)
        self._training: list[ReadImage] = []
        self._validation: list[ReadImage] = []
        self.digest = WORLD
        self.notes: list[str] = []
        if self._is_world:
            return
        if _holds_scenes(Path(source)):
            self._list_scenes(Path(source), cache)
        else:
            self._list_files(Path(source))

    def batch(self, rng: np.random.Generator, size: int, share: slice, *, held_out: bool) -> Batch:
        draws = torch.from_numpy(rng.random((size, self._n_views, N_DRAWS), np.float32)[share])
        if self._is_world:
            return {"images": world_images(rng, size, share, self._side), "draws": draws}
        available = self._validation if held_out else self._training
        chosen = [available[index] for index in choose_distinct(rng, len(available), size)[share]]
        return {"images": torch.stack(thread_map(self._load, chosen)), "draws": draws}

    def _list_scenes(self, root: Path, cache: Cache) -> None:
        """Use the images, and the split, that a GRNN would get."""
        scenes = FolderViews(root, cache)
        self.digest = scenes.digest
        self.notes = scenes.notes
        self._training = [view.colour for scene in scenes.training for view in scene.views]
        self._validation = [view.colour for scene in scenes.validation for view in scene.views]

    def _list_files(self, root: Path) -> None:
        files = media_files(root, images.SUFFIXES)
        by_content = dict(zip(thread_map(file_digest, files), files, strict=True))
        if len(by_content) < 2:
            raise InputError(f"{root} must be a folder of two or more different images, or world.")
        self.digest = digest(list(by_content))
        # The whole set settles which value is white, so that a dark image stays dark.
        stimuli = with_white([Stimulus("", File(path)) for path in by_content.values()], None)
        order = generator(0, "stills").permutation(len(stimuli))
        readers: list[ReadImage] = [functools.partial(_first_frame, stimuli[i]) for i in order]
        n_held_out = max(1, round(_HELD_OUT_SHARE * len(readers)))
        self._validation = readers[:n_held_out]
        self._training = readers[n_held_out:]
        self.notes = [f"{len(readers):,} images are used, with {n_held_out:,} held out."]

    def _read_resized(self, read: ReadImage) -> Tensor:
        image = torch.from_numpy(read()).movedim(-1, 0)[None]
        return functional.interpolate(image, self._side, mode="bilinear", antialias=True)[0]


def _holds_scenes(root: Path) -> bool:
    """An .npz file counts as a scene only where there are no image files."""
    if not root.exists():
        return False
    scenes = [path for path, _ in find_scenes(root)]
    if any(path.is_dir() for path in scenes):
        return True
    return bool(scenes) and not media_files(root, images.SUFFIXES)


def _first_frame(stimulus: Stimulus) -> Pixels:
    assert stimulus.source
    read = next(stimulus.source.frames())
    return read()
