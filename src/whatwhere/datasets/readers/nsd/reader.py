"""The Natural Scenes Dataset, or whatever part of it has been downloaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from whatwhere._io.reading import reading
from whatwhere._storage.cache import Cache
from whatwhere._utils import references
from whatwhere._utils.arrays import IntArray
from whatwhere._utils.errors import InputError, require_known
from whatwhere._utils.vocabulary import STREAM_REGIONS
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.readers.nsd.images import ImageFile, ImageRow, image_id
from whatwhere.datasets.readers.nsd.subject import (
    BETAS,
    DESIGN,
    SURFACE,
    VOLUME,
    SubjectFiles,
    read_subject,
)
from whatwhere.datasets.stimuli.collect import Stimulus

__all__ = ["BETAS", "DESIGN", "IMAGES", "SURFACE", "VOLUME", "NsdReader"]

IMAGES = "nsddata_stimuli/stimuli/nsd/nsd_stimuli.hdf5"


@dataclass(frozen=True)
class NsdReader:
    """The Natural Scenes Dataset.

    Parameters
    ----------
    space
        Volumes of 1.8 mm, or the fsaverage surface. By default whichever more subjects have.
    """

    space: Literal["func1pt8mm", "fsaverage"] | None = None

    def __post_init__(self) -> None:
        if self.space:
            require_known("space", self.space, (VOLUME, SURFACE))

    @staticmethod
    def matches(path: Path) -> bool:
        """Whether it holds one of NSD's top folders."""
        names = ("nsddata", "nsddata_betas", "nsddata_stimuli")
        return any((path / name).is_dir() for name in names)

    def read(
        self,
        path: Path,
        *,
        subjects: Sequence[str] | None,
        areas: Sequence[str] | None,
        cache: Cache,
    ) -> Dataset:
        """The betas stay in their files until they are scored."""
        chosen, notes = self._choose_files(path, subjects)
        design = _read_design(path / DESIGN)
        recordings = {}
        for files in chosen:
            recordings[files.name], subject_notes = read_subject(files, design, cache)
            notes += subject_notes
        rows = np.unique(np.concatenate([each.stimulus for each in recordings.values()]))
        image_file = ImageFile(path / IMAGES)
        return Dataset(
            name="NSD",
            stimuli=[Stimulus(image_id(row), ImageRow(image_file, row)) for row in rows.tolist()],
            subjects={
                name: replace(recording, stimulus=np.searchsorted(rows, recording.stimulus))
                for name, recording in recordings.items()
            },
            streams=STREAM_REGIONS,
            method="encoding",
            citations=[references.ALLEN_NSD],
            notes=notes,
        )

    def _choose_files(
        self, root: Path, subjects: Sequence[str] | None
    ) -> tuple[list[SubjectFiles], list[str]]:
        """The subjects to read, each in one space, and notes on that choice."""
        present = {space: _subjects_with_betas(root, space) for space in (VOLUME, SURFACE)}
        everyone = sorted(present[VOLUME] | present[SURFACE])
        wanted = subjects or everyone
        spaces: list[str]
        if self.space:
            spaces = [self.space]
        else:
            spaces = sorted(present, key=lambda space: -len(present[space].intersection(wanted)))
        found: dict[str, SubjectFiles] = {}
        for subject in everyone:
            for space in spaces:
                if subject in present[space]:
                    found.setdefault(subject, SubjectFiles(root, subject, space))
        if not found:
            expected = SubjectFiles(root, "subj01", self.space or VOLUME).beta_folder
            raise InputError(
                f"{root} has no betas; they are expected in folders such as {expected}."
            )
        for subject in subjects or ():
            require_known("subject", subject, found)

        notes = []
        for subject in wanted:
            if subject not in found:
                notes.append(f"{subject} has no betas in {self.space}, and is left out.")
            elif not self.space and present[VOLUME] and present[SURFACE]:
                notes.append(f"{subject} is read in {found[subject].space}; --space chooses.")
        return [files for subject, files in found.items() if subject in wanted], notes


def _subjects_with_betas(root: Path, space: str) -> set[str]:
    names = [path.name for path in root.glob("nsddata_betas/ppdata/subj[0-9][0-9]")]
    return {name for name in names if SubjectFiles(root, name, space).session_numbers()}


def _read_design(path: Path) -> IntArray:
    """(n_subjects, n_trials) the row of the image file that each trial showed, from 0."""
    import scipy.io

    with reading(path, scipy.io.matlab.MatReadError):
        design = scipy.io.loadmat(path, variable_names=["masterordering", "subjectim"])
        # The design counts everything from 1.
        images_of_subject = design["subjectim"].astype(np.int64) - 1
        order = design["masterordering"].ravel().astype(np.int64) - 1
        return images_of_subject[:, order]
