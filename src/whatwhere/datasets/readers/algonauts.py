"""The training split of the Algonauts 2023 challenge."""

import re
from collections.abc import Mapping, Sequence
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
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.readers.nsd import regions
from whatwhere.datasets.readers.nsd.images import image_id
from whatwhere.datasets.readers.nsd.regions import ATLASES, HEMISPHERES
from whatwhere.datasets.recording import Recording, Space
from whatwhere.datasets.stimuli.collect import File, Stimulus

_IMAGE = re.compile(r"train-(?P<row>\d+)_nsd-(?P<nsd_id>\d+)\.png")


@dataclass(frozen=True)
class AlgonautsReader:
    """The training split of the Algonauts 2023 challenge."""

    @staticmethod
    def matches(path: Path) -> bool:
        """Whether it holds subjects with a training_split, or is one."""
        return bool(_subject_folders(path))

    def read(
        self,
        path: Path,
        *,
        subjects: Sequence[str] | None,
        areas: Sequence[str] | None,
        cache: Cache,
    ) -> Dataset:
        """Subjects share an image if it has the same NSD id."""
        folders = _subject_folders(path)
        if not folders:
            raise InputError(f"{path} has no subject's folder such as subj01/training_split.")
        for subject in subjects or ():
            require_known("subject", subject, folders)
        recordings = {}
        image_files: dict[int, Path] = {}
        for name, folder in folders.items():
            if not subjects or name in subjects:
                recordings[name], subject_images = _read_subject(folder)
                image_files = subject_images | image_files
        nsd_ids = sorted(image_files)
        return Dataset(
            name="Algonauts 2023",
            stimuli=[Stimulus(image_id(nsd_id), File(image_files[nsd_id])) for nsd_id in nsd_ids],
            subjects={
                name: replace(recording, stimulus=np.searchsorted(nsd_ids, recording.stimulus))
                for name, recording in recordings.items()
            },
            streams=STREAM_REGIONS,
            method="encoding",
            citations=[references.ALLEN_NSD, references.GIFFORD],
        )


class Hemispheres:
    """(n_images, n_units) responses: some columns of two files side by side."""

    def __init__(self, paths: Sequence[Path], columns: IntArray) -> None:
        self._files = [LargeNpy(path, _memory_map(path).shape) for path in paths]
        self._columns = columns
        self.shape = (self._files[0].shape[0], len(columns))
        self.digest = digest([file_stamp(path) for path in paths], columns)

    def __getitem__(self, index: tuple[slice, IntArray]) -> FloatArray:
        columns = self._columns[index[1]]
        values = np.empty((self.shape[0], len(columns)), np.float32)
        first = 0
        for file in self._files:
            in_file = (columns >= first) & (columns < first + file.shape[1])
            if in_file.any():
                values[:, in_file] = file[:, columns[in_file] - first]
            first += file.shape[1]
        return values


def _subject_folders(root: Path) -> dict[str, Path]:
    candidates = [root] if (root / "training_split").is_dir() else sorted(root.glob("subj*"))
    folders = [folder for folder in candidates if (folder / "training_split").is_dir()]
    return {folder.resolve().name: folder for folder in folders}


def _memory_map(path: Path) -> np.ndarray:
    with reading(path):
        return np.load(path, mmap_mode="r", allow_pickle=False)


def _read_subject(folder: Path) -> tuple[Recording, dict[int, Path]]:
    """The recording, whose stimuli are NSD ids, and the image file of each id."""
    response_folder = folder / "training_split/training_fmri"
    paths = [response_folder / f"{side}_training_fmri.npy" for side in HEMISPHERES]
    shapes = [_memory_map(path).shape for path in paths]
    if any(len(shape) != 2 or shape[0] != shapes[0][0] for shape in shapes):
        raise InputError(
            f"The files in {response_folder} have shapes {shapes}, but need a row for each image."
        )
    shown, image_files = _find_images(folder, paths[0], n_rows=shapes[0][0])
    n_columns = [shape[1] for shape in shapes]
    columns, areas = regions.regions(_read_atlases(folder, n_columns))
    space = _read_space(folder, n_columns, columns, areas)
    return Recording(shown, Hemispheres(paths, columns), areas, space=space), image_files


def _find_images(folder: Path, responses: Path, n_rows: int) -> tuple[IntArray, dict[int, Path]]:
    """(n_rows,) the NSD id of each row of the responses, and the file of each id."""
    image_folder = folder / "training_split/training_images"
    shown = np.full(n_rows, -1)
    image_files: dict[int, Path] = {}
    for path in image_folder.glob("*.png"):
        match = _IMAGE.fullmatch(path.name)
        if not match:
            continue
        row = int(match["row"]) - 1
        nsd_id = int(match["nsd_id"])
        if not 0 <= row < n_rows:
            raise InputError(f"{path} has no row in {responses}, which has {n_rows:,}.")
        if shown[row] not in (-1, nsd_id):
            raise InputError(
                f"{image_folder} has two images for row {row + 1}, one being {path.name}; "
                "remove the one that is not this subject's."
            )
        shown[row] = nsd_id
        image_files.setdefault(nsd_id, path)
    missing = np.flatnonzero(shown < 0)
    if len(missing):
        raise InputError(
            f"{image_folder} lacks {len(missing):,} images, the first being "
            f"train-{missing[0] + 1:04}_nsd-*.png."
        )
    return shown, image_files


def _mask_files(folder: Path, name: str) -> list[Path]:
    return [folder / f"roi_masks/{side}.{name}_space.npy" for side in HEMISPHERES]


def _read_atlases(folder: Path, n_columns: list[int]) -> dict[str, IntArray]:
    """For each atlas that is present, a label for each column of both hemispheres."""
    labels = {}
    for atlas in ATLASES:
        paths = _mask_files(folder, f"{atlas}_challenge")
        if not any(path.exists() for path in paths):
            continue
        hemispheres = [_memory_map(path) for path in paths]
        if [hemisphere.shape for hemisphere in hemispheres] != [(n,) for n in n_columns]:
            raise InputError(
                f"{paths[0]} and its twin do not have one label for each column of the responses."
            )
        labels[atlas] = np.concatenate(hemispheres)
    if not labels:
        streams = _mask_files(folder, "streams_challenge")[0]
        raise InputError(f"{streams} is missing, and there is no other atlas.")
    return labels


def _read_space(
    folder: Path, n_columns: list[int], columns: IntArray, areas: Mapping[str, IntArray]
) -> Space | None:
    """Where the `columns` lie on fsaverage, if the folder tells."""
    paths = _mask_files(folder, "all-vertices_fsaverage")
    if not all(path.exists() for path in paths):
        return None
    is_recorded = np.stack([_memory_map(path) for path in paths])
    if np.count_nonzero(is_recorded, axis=1).tolist() != n_columns:
        raise InputError(
            f"{paths[0]} and its twin do not mark one vertex for each column of the responses."
        )
    return regions.space(np.flatnonzero(is_recorded)[columns], is_recorded.shape, areas)
