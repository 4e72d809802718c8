"""A user's data set folder; docs/data.md describes the layout."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from whatwhere._io import images, tables
from whatwhere._io.array_files import parse_vectors
from whatwhere._io.labelled_arrays import ORIENTATIONS
from whatwhere._storage.cache import Cache
from whatwhere._utils.errors import InputError, require_known
from whatwhere.datasets.copies import require_distinct_subjects
from whatwhere.datasets.dataset import Dataset, as_names, describe_windows
from whatwhere.datasets.readers.folder import layout
from whatwhere.datasets.readers.folder.subject import (
    Catalogue,
    SubjectFolder,
    matching_readers,
    read_subject,
)
from whatwhere.datasets.stimuli.collect import DepthFile, File, Stimulus
from whatwhere.datasets.stimuli.ids import StimulusFiles

SIMULATED_MARK = "SIMULATED.txt"


@dataclass(frozen=True)
class FolderReader:
    """Your folder: stimuli/, and a folder of recordings for each subject.

    Parameters
    ----------
    variable
        The array to read from files that hold several, such as data.responses. Give several names
        if the files differ.
    vector
        What a vector of numbers beside the array holds: NAME=stimulus, NAME=trial or NAME=unit for
        ids, or NAME=other for anything else.
    orientation
        Which way round the responses are, if they have as many units as trials and no labels.
    """

    variable: Sequence[str] | None = None
    vector: Sequence[str] | None = None
    orientation: Literal["trials-by-units", "units-by-trials"] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "variable", as_names(self.variable))
        object.__setattr__(self, "vector", as_names(self.vector))
        parse_vectors(self.vector)
        if self.orientation is not None:
            require_known("orientation", self.orientation, ORIENTATIONS)

    @staticmethod
    def matches(path: Path) -> bool:
        """Whether a folder inside holds a subject's files."""
        with contextlib.suppress(OSError):
            return any(map(matching_readers, layout.possible_subjects(path)))
        return False

    def read(
        self,
        path: Path,
        *,
        subjects: Sequence[str] | None,
        areas: Sequence[str] | None,
        cache: Cache,
    ) -> Dataset:
        """Only the chosen subjects' folders are opened."""
        if not path.is_dir():
            raise InputError(
                f"The data set {path} is not a folder. Give the folder that holds stimuli/ and a "
                "folder for each subject."
            )
        folders, notes = layout.subject_folders(path)
        if not folders:
            raise InputError(
                f"{path} has no subject: each needs a folder with responses.npy, trials.csv and "
                "units.csv, or with files such as V1.rdm.csv."
            )
        for name in subjects or ():
            require_known("subject", name, [folder.name for folder in folders])
        catalogue = Catalogue(layout.find(path, "stimuli", [""]))
        streams, hierarchy = _read_areas(layout.find(path, "areas"), catalogue)

        recorded = {}
        understood = []
        for folder in folders:
            if subjects and folder.name not in subjects:
                continue
            subject = SubjectFolder(folder, self, catalogue, cache)
            recorded[folder.name] = read_subject(subject)
            notes += subject.notes
            understood += [f"{folder.name}: {line}" for line in subject.understood]
        require_distinct_subjects(recorded)

        # A fixed order makes every split independent of the order of rows in any file.
        stimuli = sorted(catalogue.stimuli, key=Stimulus.sort_key)
        new_index = np.argsort([catalogue.stimuli[stimulus] for stimulus in stimuli])
        return Dataset(
            name=path.resolve().name,
            stimuli=_with_depth(stimuli, layout.find(path, "depth", [""])),
            subjects={name: each.renumbered(new_index) for name, each in recorded.items()},
            streams=streams,
            hierarchy=hierarchy,
            simulated=(path / SIMULATED_MARK).exists(),
            notes=notes,
            understood=[*understood, *describe_windows(recorded), *catalogue.describe_unused()],
        )


def _read_areas(path: Path | None, catalogue: Catalogue) -> tuple[dict[str, str], dict[str, float]]:
    """From areas.csv: each area's stream, and its level in the hierarchy."""
    if not path:
        return {}, {}
    table = tables.read_table(path, "area")
    areas = [catalogue.area(name) for name in table.text("area")]
    is_first = [areas.index(area) == row for row, area in enumerate(areas)]
    table.require("the area", is_first, "is listed twice")
    streams = {}
    if "stream" in table or "hierarchy" not in table:
        named = zip(areas, table.text("stream", optional=True), strict=True)
        streams = {area: name.lower() for area, name in named if not tables.is_missing(name)}
    hierarchy = {}
    if "hierarchy" in table:
        levels = zip(areas, table.numbers("hierarchy", optional=True), strict=True)
        hierarchy = {area: float(level) for area, level in levels if not np.isnan(level)}
    return streams, hierarchy


def _with_depth(stimuli: list[Stimulus], folder: Path | None) -> list[Stimulus]:
    """Give each stimulus the depth map of its id."""
    if folder is None:
        return stimuli
    names = [stimulus.name for stimulus in stimuli]
    maps = StimulusFiles(folder, (*images.SUFFIXES, ".npy")).match(names, folder.parent)
    paths = [found.source.path for found in maps if isinstance(found.source, File)]
    return [
        replace(stimulus, depth=DepthFile(path))
        for stimulus, path in zip(stimuli, paths, strict=True)
    ]
