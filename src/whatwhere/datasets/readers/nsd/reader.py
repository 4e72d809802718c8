"""The Natural Scenes Dataset, or whatever part of it has been downloaded."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import h5py
import numpy as np
import scipy.io

from whatwhere._io.reading import reading
from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils import references
from whatwhere._utils.arrays import FloatArray, IntArray, Pixels
from whatwhere._utils.errors import InputError, require_known, some
from whatwhere._utils.vocabulary import STREAM_REGIONS
from whatwhere.datasets.dataset import Dataset, Recording
from whatwhere.datasets.readers.nsd import regions as nsd_regions
from whatwhere.datasets.readers.nsd.betas import Betas, open_image, session_shape
from whatwhere.datasets.readers.nsd.regions import ATLASES, HEMISPHERES
from whatwhere.datasets.stimuli.collect import LazyFrame, Stimulus

VOLUME, SURFACE = "func1pt8mm", "fsaverage"
DESIGN = "nsddata/experiments/nsd/nsd_expdesign.mat"
IMAGES = "nsddata_stimuli/stimuli/nsd/nsd_stimuli.hdf5"
BETAS = "nsddata_betas/ppdata/{subject}/{space}/betas_fithrf_GLMdenoise_RR"
_SESSION = re.compile(r"(?:[lr]h\.)?betas_session(\d+)\.(?:hdf5|nii\.gz|mgh)")


def image_id(row: int) -> str:
    """Counted from 0, as in Algonauts 2023."""
    return f"nsd-{row:05}"


class Brick:
    """The one file of all the images, opened when first needed."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @functools.cached_property
    def stamp(self) -> str:
        return file_stamp(self.path) if self.path.exists() else ""

    def read(self, row: int) -> Pixels:
        with reading(self.path), h5py.File(self.path) as file:
            if row >= len(file["imgBrick"]):
                raise InputError(
                    f"{self.path} has {len(file['imgBrick']):,} images, and {image_id(row)} is "
                    "not among them."
                )
            return file["imgBrick"][row]


@dataclass(frozen=True)
class BrickImage:
    brick: Brick
    row: int

    def frames(self) -> Iterator[LazyFrame]:
        return iter([functools.partial(self.brick.read, self.row)])

    def fingerprint(self) -> str:
        return digest(self.brick.stamp, self.row)


def is_nsd(root: Path) -> bool:
    return any((root / name).is_dir() for name in ("nsddata", "nsddata_betas", "nsddata_stimuli"))


def _beta_folders(root: Path, space: str) -> dict[str, Path]:
    """By subject, those that hold a session."""
    subjects = [path.name for path in root.glob("nsddata_betas/ppdata/subj[0-9][0-9]")]
    folders = {subject: root / BETAS.format(subject=subject, space=space) for subject in subjects}
    return {
        subject: folder
        for subject, folder in folders.items()
        if any(_SESSION.fullmatch(path.name) for path in folder.glob("*"))
    }


def read_nsd(root: Path, subjects: Sequence[str] | None, space: str | None) -> Dataset:
    """Volumes, or surfaces if more of the subjects have those, unless `space` says which."""
    if space:
        require_known("space", space, (VOLUME, SURFACE))
    present = {name: _beta_folders(root, name) for name in (VOLUME, SURFACE)}
    every_subject = sorted({*present[VOLUME], *present[SURFACE]})
    asked = subjects or every_subject
    first = space or max(present, key=lambda name: len(present[name].keys() & asked))
    found: dict[str, tuple[str, Path]] = {}
    for subject in every_subject:
        for name in [space] if space else (first, VOLUME, SURFACE):
            if subject in present[name]:
                found.setdefault(subject, (name, present[name][subject]))
    if not found:
        expected = root / BETAS.format(subject="subj01", space=space or VOLUME)
        raise InputError(f"{root} has no betas; they are expected in folders such as {expected}.")
    for subject in subjects or ():
        require_known("subject", subject, found)
    with reading(root / DESIGN, scipy.io.matlab.MatReadError):
        design = scipy.io.loadmat(root / DESIGN, variable_names=["masterordering", "subjectim"])
        # The design counts everything from 1.
        shown = (
            design["subjectim"].astype(np.int64)[
                :, design["masterordering"].ravel().astype(np.int64) - 1
            ]
            - 1
        )
    notes: list[str] = []
    for subject in asked:
        if subject not in found:
            notes.append(f"{subject} has no betas in {space}, and is left out.")
        elif not space and present[VOLUME] and present[SURFACE]:
            notes.append(f"{subject} is read in {found[subject][0]}; --space chooses.")
    recordings = {
        subject: _recording(root, subject, *found[subject], shown, notes)
        for subject in found
        if not subjects or subject in subjects
    }
    rows, brick = (
        np.unique(np.concatenate([r.stimulus for r in recordings.values()])),
        Brick(root / IMAGES),
    )
    return Dataset(
        "NSD",
        [Stimulus(image_id(row), BrickImage(brick, row)) for row in rows.tolist()],
        {
            name: replace(r, stimulus=np.searchsorted(rows, r.stimulus))
            for name, r in recordings.items()
        },
        STREAM_REGIONS,
        method="encoding",
        citations=[references.ALLEN_NSD],
        notes=notes,
    )


def _grid(paths: Sequence[Path]) -> tuple[FloatArray, FloatArray]:
    """A volume (X, Y, Z), or two hemispheres (2, n_vertices); and the affine."""
    arrays = []
    for path in paths:
        with open_image(path) as image:
            arrays.append(np.asarray(image.dataobj, np.float32))
    return arrays[0] if len(paths) == 1 else np.stack(
        [array.ravel() for array in arrays]
    ), image.affine


def _recording(
    root: Path, subject: str, space: str, folder: Path, shown: IntArray, notes: list[str]
) -> Recording:
    def files(parent: Path, name: str, surface_ending: str) -> list[Path]:
        return (
            [parent / f"{name}.nii.gz"]
            if space == VOLUME
            else [parent / f"{h}.{name}.{surface_ending}" for h in HEMISPHERES]
        )

    atlas_folder = root / (
        f"nsddata/ppdata/{subject}/{VOLUME}/roi"
        if space == VOLUME
        else "nsddata/freesurfer/fsaverage/label"
    )
    paths_of = {name: files(atlas_folder, name, "mgz") for name in ATLASES}
    atlases = {name: _grid(own) for name, own in paths_of.items() if any(map(Path.exists, own))}
    if not atlases:
        raise InputError(
            f"{files(atlas_folder, 'streams', 'mgz')[0]} is missing, and there is no other atlas."
        )
    grid, affine = next(iter(atlases.values()))
    if any(labels.shape != grid.shape for labels, _ in atlases.values()):
        raise InputError(f"The atlases in {atlas_folder} differ in shape.")
    index, areas = nsd_regions.regions(
        {name: labels.ravel() for name, (labels, _) in atlases.items()}
    )

    numbers = sorted(
        {int(match[1]) for path in folder.iterdir() if (match := _SESSION.fullmatch(path.name))}
    )
    sessions = [
        [quick]
        if (quick := folder / f"betas_session{n:02}.hdf5").exists()
        else files(folder, f"betas_session{n:02}", "mgh")
        for n in numbers
    ]
    n_trials = session_shape(sessions[0][0])[-1]
    expected = (*grid.shape, n_trials) if space == VOLUME else (grid.shape[1], 1, 1, n_trials)
    for path in (path for paths in sessions for path in paths):
        if (shape := session_shape(path)) != expected:
            raise InputError(
                f"{path} has shape {shape}, but the atlas and the first session call "
                f"for {expected}."
            )
    trials = (np.array(numbers)[:, None] - 1) * n_trials + np.arange(n_trials)
    if trials.max() >= shown.shape[1] or not 1 <= int(subject[4:]) <= len(shown):
        raise InputError(f"{root / DESIGN} does not cover session {numbers[-1]} of {subject}.")
    if gaps := sorted(set(range(1, numbers[-1])) - set(numbers)):
        notes.append(f"{subject}: sessions {some(gaps)} are not in {folder}, and are left out.")

    snr = None
    if all(path.exists() for path in files(folder, "ncsnr", "mgh")):
        if (stated := _grid(files(folder, "ncsnr", "mgh"))[0]).shape != grid.shape:
            raise InputError(
                f"{files(folder, 'ncsnr', 'mgh')[0]} has shape {stated.shape}, but the atlas has "
                f"{grid.shape}."
            )
        snr = np.nan_to_num(stated.ravel()[index])
    else:
        notes.append(
            f"{subject} has no ncsnr file, so its ceilings are estimated from the repeats."
        )
    places = (
        [index]
        if space == VOLUME
        else [index[index // grid.shape[1] == h] % grid.shape[1] for h in range(2)]
    )
    return Recording(
        shown[int(subject[4:]) - 1, trials.ravel()],
        Betas(sessions, places, n_trials),
        areas,
        snr=snr,
        space=nsd_regions.space(index, grid.shape, areas, affine if space == VOLUME else None),
    )


@dataclass(frozen=True)
class NsdReader:
    """The Natural Scenes Dataset.

    Parameters
    ----------
    space
        Volumes of 1.8 mm, or the fsaverage surface. By default whichever more subjects have.
    """

    space: Literal["func1pt8mm", "fsaverage"] | None = None

    matches = staticmethod(is_nsd)

    def read(
        self,
        path: Path,
        *,
        subjects: Sequence[str] | None,
        areas: Sequence[str] | None,
        cache: Cache,
    ) -> Dataset:
        return read_nsd(path, subjects, self.space)
