"""The training split of the Algonauts 2023 challenge."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from whatwhere._io.large_arrays import LargeNpy
from whatwhere._io.reading import reading
from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils import references
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, require_known
from whatwhere._utils.vocabulary import STREAM_REGIONS
from whatwhere.datasets.dataset import Dataset, Recording
from whatwhere.datasets.readers.nsd import regions as nsd_regions
from whatwhere.datasets.readers.nsd.reader import image_id
from whatwhere.datasets.readers.nsd.regions import ATLASES, HEMISPHERES
from whatwhere.datasets.stimuli.collect import File, Stimulus

_IMAGE = re.compile(r"train-(\d+)_nsd-(\d+)\.png")


def _subject_folders(root: Path) -> dict[str, Path]:
    """`root` holds subjects, or is one."""
    folders = [root] if (root / "training_split").is_dir() else sorted(root.glob("subj*"))
    return {
        folder.resolve().name: folder for folder in folders if (folder / "training_split").is_dir()
    }


def is_algonauts(root: Path) -> bool:
    return bool(_subject_folders(root))


def _mapped(path: Path) -> np.ndarray:
    with reading(path):
        return np.load(path, mmap_mode="r", allow_pickle=False)


class Hemispheres:
    """(n_images, n_units) responses: some columns of two files side by side."""

    def __init__(self, paths: Sequence[Path], columns: IntArray) -> None:
        self._paths, self._columns = paths, columns
        n_images, self._n_left = _mapped(paths[0]).shape
        self.shape = (n_images, len(columns))
        self.digest = digest([file_stamp(path) for path in paths], columns)

    def __getitem__(self, index: tuple[slice, IntArray]) -> FloatArray:
        columns = self._columns[index[1]]
        values, right = np.empty((self.shape[0], len(columns)), np.float32), columns >= self._n_left
        for path, own, first in zip(self._paths, (~right, right), (0, self._n_left), strict=True):
            if own.any():
                values[:, own] = LargeNpy(path, _mapped(path).shape)[:, columns[own] - first]
        return values


def read_algonauts(root: Path, subjects: Sequence[str] | None) -> Dataset:
    folders, files = _subject_folders(root), dict[int, Path]()
    for subject in subjects or ():
        require_known("subject", subject, folders)
    recordings = {
        name: _recording(f, files)
        for name, f in folders.items()
        if not subjects or name in subjects
    }
    ids = sorted(files)
    return Dataset(
        "Algonauts 2023",
        [Stimulus(image_id(number), File(files[number])) for number in ids],
        {
            name: replace(r, stimulus=np.searchsorted(ids, r.stimulus))
            for name, r in recordings.items()
        },
        STREAM_REGIONS,
        method="encoding",
        citations=[references.ALLEN_NSD, references.GIFFORD],
    )


def _recording(folder: Path, files: dict[int, Path]) -> Recording:
    """Adds its images to `files`, by NSD id."""
    paths = [folder / f"training_split/training_fmri/{h}_training_fmri.npy" for h in HEMISPHERES]
    shapes = [_mapped(path).shape for path in paths]
    if any(len(shape) != 2 or shape[0] != shapes[0][0] for shape in shapes):
        raise InputError(
            f"The files in {paths[0].parent} have shapes {shapes}, but need a row for each image."
        )
    images, shown = folder / "training_split/training_images", np.full(shapes[0][0], -1)
    for path in images.glob("*.png"):
        if match := _IMAGE.fullmatch(path.name):
            if not 1 <= int(match[1]) <= len(shown):
                raise InputError(f"{path} has no row in {paths[0]}, which has {len(shown):,}.")
            if shown[int(match[1]) - 1] not in (-1, int(match[2])):
                raise InputError(
                    f"{images} has two images for row {int(match[1])}, one being {path.name}; "
                    "remove the one that is not this subject's."
                )
            shown[int(match[1]) - 1] = int(match[2])
            files.setdefault(int(match[2]), path)
    if len(missing := np.flatnonzero(shown < 0)):
        raise InputError(
            f"{images} lacks {len(missing):,} images, the first being "
            f"train-{missing[0] + 1:04}_nsd-*.png."
        )

    def masks(name: str) -> list[Path]:
        return [folder / f"roi_masks/{h}.{name}_space.npy" for h in HEMISPHERES]

    labels = {}
    for atlas in ATLASES:
        if any(map(Path.exists, own := masks(f"{atlas}_challenge"))):
            parts = [_mapped(path) for path in own]
            if [part.shape for part in parts] != [shape[1:] for shape in shapes]:
                raise InputError(
                    f"{own[0]} and its twin do not have one label for each column of the responses."
                )
            labels[atlas] = np.concatenate(parts)
    if not labels:
        raise InputError(
            f"{masks('streams_challenge')[0]} is missing, and there is no other atlas."
        )
    columns, areas = nsd_regions.regions(labels)
    space = None
    if all(map(Path.exists, own := masks("all-vertices_fsaverage"))):
        covered = np.stack([_mapped(path) for path in own])
        if np.count_nonzero(covered, axis=1).tolist() != [shape[1] for shape in shapes]:
            raise InputError(
                f"{own[0]} and its twin do not mark one vertex for each column of the responses."
            )
        space = nsd_regions.space(np.flatnonzero(covered)[columns], covered.shape, areas)
    return Recording(shown, Hemispheres(paths, columns), areas, space=space)


@dataclass(frozen=True)
class AlgonautsReader:
    """The training split of the Algonauts 2023 challenge."""

    matches = staticmethod(is_algonauts)

    def read(
        self,
        path: Path,
        *,
        subjects: Sequence[str] | None,
        areas: Sequence[str] | None,
        cache: Cache,
    ) -> Dataset:
        return read_algonauts(path, subjects)
