"""One subject of NSD: its atlases, scan sessions and noise ceilings, in a volume or on the surface."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from whatwhere._storage.cache import Cache
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.readers.nsd import regions
from whatwhere.datasets.readers.nsd.betas import Betas, open_image, session_shape
from whatwhere.datasets.readers.nsd.regions import ATLASES, HEMISPHERES
from whatwhere.datasets.recording import Recording

VOLUME = "func1pt8mm"
SURFACE = "fsaverage"
DESIGN = "nsddata/experiments/nsd/nsd_expdesign.mat"
BETAS = "nsddata_betas/ppdata/{subject}/{space}/betas_fithrf_GLMdenoise_RR"
_SESSION = re.compile(r"(?:[lr]h\.)?betas_session(\d+)\.(?:hdf5|nii\.gz|mgh)")


@dataclass(frozen=True)
class SubjectFiles:
    """Where a subject's files are, in one space."""

    root: Path
    name: str
    space: str

    @property
    def beta_folder(self) -> Path:
        return self.root / BETAS.format(subject=self.name, space=self.space)

    @property
    def atlas_folder(self) -> Path:
        if self.space == VOLUME:
            return self.root / f"nsddata/ppdata/{self.name}/{VOLUME}/roi"
        return self.root / "nsddata/freesurfer/fsaverage/label"

    def session_numbers(self) -> list[int]:
        """Of the sessions that are present, from 1."""
        matches = (_SESSION.fullmatch(path.name) for path in self.beta_folder.glob("*"))
        return sorted({int(match[1]) for match in matches if match})

    def session(self, number: int) -> list[Path]:
        name = f"betas_session{number:02}"
        # HDF5 is the quickest to read.
        hdf5 = self.beta_folder / f"{name}.hdf5"
        return [hdf5] if hdf5.exists() else self._map_files(self.beta_folder, name, "mgh")

    def atlas(self, name: str) -> list[Path]:
        return self._map_files(self.atlas_folder, name, "mgz")

    def snr(self) -> list[Path]:
        return self._map_files(self.beta_folder, "ncsnr", "mgh")

    def _map_files(self, folder: Path, name: str, surface_ending: str) -> list[Path]:
        """One volume, or the two hemispheres."""
        if self.space == VOLUME:
            return [folder / f"{name}.nii.gz"]
        return [folder / f"{side}.{name}.{surface_ending}" for side in HEMISPHERES]


def read_subject(
    files: SubjectFiles, design: IntArray, cache: Cache
) -> tuple[Recording, list[str]]:
    """The recording, whose stimuli are rows of NSD's image file, and notes.

    `design` is (n_subjects, n_trials): the row that each trial of the whole experiment showed.
    """
    atlases, affine = _read_atlases(files)
    grid = next(iter(atlases.values())).shape
    index, areas = regions.regions({name: labels.ravel() for name, labels in atlases.items()})

    numbers = files.session_numbers()
    sessions = [files.session(number) for number in numbers]
    n_trials = _trials_per_session(sessions, grid if files.space == VOLUME else (grid[1], 1, 1))
    trials = (np.array(numbers)[:, None] - 1) * n_trials + np.arange(n_trials)
    subject_row = int(files.name.removeprefix("subj")) - 1
    if trials.max() >= design.shape[1] or not 0 <= subject_row < len(design):
        raise InputError(
            f"{files.root / DESIGN} does not cover session {numbers[-1]} of {files.name}."
        )

    notes = []
    absent = sorted(set(range(1, numbers[-1])) - set(numbers))
    if absent:
        notes.append(
            f"{files.name}: sessions {some(absent)} are not in {files.beta_folder}, and are left out."
        )
    snr = _read_snr(files, grid)
    if snr is None:
        notes.append(
            f"{files.name} has no ncsnr file, so its ceilings are estimated from the repeats."
        )

    if files.space == VOLUME:
        indices_by_file = [index]
    else:
        side, vertex = np.divmod(index, grid[1])
        indices_by_file = [vertex[side == 0], vertex[side == 1]]
    recording = Recording(
        stimulus=design[subject_row, trials.ravel()],
        responses=Betas(sessions, indices_by_file, n_trials, cache),
        areas=areas,
        snr=None if snr is None else np.nan_to_num(snr.ravel()[index]),
        space=regions.space(index, grid, areas, affine if files.space == VOLUME else None),
        trials=pd.DataFrame({"session": np.repeat(numbers, n_trials)}),
    )
    return recording, notes


def _read_map(paths: Sequence[Path]) -> tuple[FloatArray, FloatArray]:
    """A volume (X, Y, Z), or two hemispheres (2, n_vertices); and the (4, 4) affine."""
    arrays = []
    for path in paths:
        with open_image(path) as image:
            arrays.append(np.asarray(image.dataobj, np.float32))
    if len(arrays) == 1:
        return arrays[0], image.affine
    return np.stack([hemisphere.ravel() for hemisphere in arrays]), image.affine


def _read_atlases(files: SubjectFiles) -> tuple[dict[str, FloatArray], FloatArray]:
    """The labels of each atlas that is present, and the first one's affine."""
    present = [name for name in ATLASES if any(path.exists() for path in files.atlas(name))]
    if not present:
        raise InputError(f"{files.atlas('streams')[0]} is missing, and there is no other atlas.")
    maps = {name: _read_map(files.atlas(name)) for name in present}
    atlases = {name: labels for name, (labels, _) in maps.items()}
    if len({labels.shape for labels in atlases.values()}) > 1:
        raise InputError(f"The atlases in {files.atlas_folder} differ in shape.")
    _, affine = maps[present[0]]
    return atlases, affine


def _trials_per_session(sessions: list[list[Path]], file_grid: tuple[int, ...]) -> int:
    """Every file must have the atlas's grid, and as many trials as the first."""
    n_trials = session_shape(sessions[0][0])[-1]
    expected = (*file_grid, n_trials)
    for paths in sessions:
        for path in paths:
            shape = session_shape(path)
            if shape != expected:
                raise InputError(
                    f"{path} has shape {shape}, but the atlas and the first session call "
                    f"for {expected}."
                )
    return n_trials


def _read_snr(files: SubjectFiles, grid: tuple[int, ...]) -> FloatArray | None:
    """NSD's ncsnr, in the shape of the `grid`, if it is there."""
    paths = files.snr()
    if not all(path.exists() for path in paths):
        return None
    snr, _ = _read_map(paths)
    if snr.shape != grid:
        raise InputError(f"{paths[0]} has shape {snr.shape}, but the atlas has {grid}.")
    return snr
