"""A user's data set folder; docs/data.md describes the layout."""

import contextlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal

import numpy as np

from whatwhere._io import images, tables
from whatwhere._io.array_files import parse_vectors
from whatwhere._io.labelled_arrays import ORIENTATIONS
from whatwhere._io.large_arrays import sharing_memory
from whatwhere._storage.cache import Cache
from whatwhere._utils.errors import InputError, require_known
from whatwhere.datasets.copies import require_distinct_subjects
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.readers.allen.reader import AllenReader
from whatwhere.datasets.readers.folder import layout
from whatwhere.datasets.readers.folder.catalogue import Catalogue
from whatwhere.datasets.readers.folder.formats import (
    is_one_subject,
    matching_readers,
    read_subject,
)
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.recording import Matrices, Recording
from whatwhere.datasets.stimuli.collect import DepthFile, File, Stimulus
from whatwhere.datasets.stimuli.ids import StimulusFiles
from whatwhere.datasets.windows import describe_windows

SIMULATED_MARK = "SIMULATED.txt"


@dataclass(frozen=True)
class FolderReader:
    """Your folder of stimuli/ and subjects; or one subject's folder; or one file.

    Parameters
    ----------
    stimuli
        The folder of images or videos, if it is not stimuli/ in the data set.
    stimulus_column
        The column of the trials that names each one's stimulus, if it is not "stimulus".
    area_column
        The column of the units that names each one's area, if it is not "area".
    variable
        The array to read from files that hold several, such as data.responses, or the sheet of a
        workbook. Give several names if the files differ.
    vector
        What a vector of numbers beside the array holds: NAME=stimulus, NAME=trial or NAME=unit for
        ids, or NAME=other for anything else.
    orientation
        Which way round the responses are, if they have as many units as trials and no labels.
    stack
        What each axis of a stack of ready matrices is, in order, where neither the file nor a table
        beside it says: subject, time, area, or session (which is averaged).
    trials_table
        The table of intervals, or the series of presentations, to read from an NWB file that has
        several.
    onset_column
        The column of the trials that holds each stimulus's onset in seconds, if it is not "onset",
        or "start_time" in NWB.
    blank
        Stimulus ids that stand for no stimulus, such as "omitted". Their trials are left out.
    block_frames
        Cut a movie that an NWB file presents frame by frame into blocks of this many frames.
    series
        What to read where there is a choice: of an NWB file's series of ROIs, or its "units"; of
        the folders that Kilosort wrote; or suite2p's "spks".
    quality
        Only the sorted units with these labels, such as "good". By default all but "noise".
    sample_rate
        In Hz: of Kilosort's spike times, in place of params.py; or of each of suite2p's planes, in
        place of times.csv.
    neuropil
        The share of suite2p's neuropil trace that is subtracted from each cell's.
    """

    stimuli: str | os.PathLike[str] | None = None
    stimulus_column: str | None = None
    area_column: str | None = None
    variable: Sequence[str] | None = None
    vector: Sequence[str] | None = None
    orientation: Literal["trials-by-units", "units-by-trials"] | None = None
    stack: Sequence[str] | None = None
    trials_table: str | None = None
    onset_column: str | None = None
    blank: Sequence[str] | None = None
    block_frames: int | None = None
    series: Sequence[str] | None = None
    quality: Sequence[str] | None = None
    sample_rate: float | None = None
    neuropil: float = 0.7

    def __post_init__(self) -> None:
        for name in ("variable", "vector", "stack", "blank", "series", "quality"):
            object.__setattr__(self, name, _as_texts(getattr(self, name)))
        _require_number("neuropil", self.neuropil, "0 or more, such as 0.7", least=0)
        if self.sample_rate is not None:
            _require_number("sample_rate", self.sample_rate, "in Hz, such as 30000", least=1e-9)
        if self.block_frames is not None:
            needed = "a whole number, such as 15"
            _require_number("block_frames", self.block_frames, needed, least=1, kind=Integral)
        parse_vectors(self.vector)
        if self.orientation is not None:
            require_known("orientation", self.orientation, ORIENTATIONS)

    @staticmethod
    def matches(path: Path) -> bool:
        """Whether it, or a folder inside, holds a subject's files.

        A single file needs no match: whatever no format claims comes to this reader.
        """
        with contextlib.suppress(OSError):
            folders = [path, *layout.possible_subjects(path)]
            files = [found[0] for folder in folders for _, found in matching_readers(folder)]
            if files and all(file.suffix.lower() == ".nwb" for file in files):
                return not AllenReader.matches(path)
            return bool(files)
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
        root = path if path.is_dir() else path.parent
        stimulus_folder = self._stimulus_folder(root)
        places, notes = _subject_places(path, stimulus_folder)
        catalogue = Catalogue(stimulus_folder, self.blank or ())
        streams, hierarchy = _read_areas(layout.find(root, "areas"), catalogue, self.variable or ())

        recorded: dict[str, Recording | Matrices] = {}
        understood = []
        chosen = _chosen(places, subjects)
        for name, place in chosen.items():
            subject = SubjectFolder(name, place, self, catalogue, cache, root)
            with sharing_memory(len(chosen)):
                members = read_subject(subject)
            for member, recording in members.items():
                if member in recorded:
                    raise InputError(f"{path} has two subjects named '{member}'; rename one.")
                recorded[member] = recording
            notes += subject.notes
            understood += [f"{name}: {line}" for line in subject.understood]
        require_distinct_subjects(recorded)

        # A fixed order makes every split independent of the order of rows in any file.
        stimuli = sorted(catalogue.stimuli, key=Stimulus.sort_key)
        new_index = np.argsort([catalogue.stimuli[stimulus] for stimulus in stimuli])
        return Dataset(
            name=path.resolve().name if path.is_dir() else path.name,
            stimuli=_with_depth(stimuli, layout.find(root, "depth", [""])),
            subjects={name: each.renumbered(new_index) for name, each in recorded.items()},
            streams=streams,
            hierarchy=hierarchy,
            simulated=(root / SIMULATED_MARK).exists(),
            notes=list(dict.fromkeys(notes)),
            understood=[*understood, *describe_windows(recorded), *catalogue.describe_unused()],
        )

    def _stimulus_folder(self, root: Path) -> Path | None:
        if self.stimuli is None:
            return layout.find(root, "stimuli", [""])
        if not isinstance(self.stimuli, str | os.PathLike):
            raise InputError(
                f"The stimuli must be a folder of images or videos, not {type(self.stimuli).__name__}"
                ". For stimuli in memory, use Dataset.from_arrays."
            )
        folder = Path(self.stimuli).expanduser()
        if not folder.is_dir():
            raise InputError(f"The stimuli must be a folder, and {folder} is none.")
        return folder


def _as_texts(names: Any) -> list[str] | None:
    """One name, or one number, stands for a list of one."""
    if names is None:
        return None
    return [str(name) for name in ([names] if isinstance(names, str | Real) else names)]


def _require_number(name: str, value: Any, needed: str, *, least: float, kind: Any = Real) -> None:
    if not (isinstance(value, kind) and least <= value < math.inf):
        raise InputError(f"{name} must be {needed}, not {value!r}.")


def _subject_places(path: Path, stimuli: Path | None) -> tuple[dict[str, Path], list[str]]:
    """Each subject's folder or file by its name, and notes on what else is not read."""
    if not path.is_dir():
        name = path.name.partition(".")[0]
        is_generic = name.lower() in ("", "responses")
        return {path.resolve().parent.name if is_generic else name: path}, []
    if is_one_subject(path):
        return {path.resolve().name: path}, []
    folders, notes = layout.subject_folders(path, stimuli)
    if not folders:
        raise InputError(
            f"{path} has no subject: each needs a folder with its recordings, such as an NWB file; "
            "responses.npy with trials.csv and units.csv; or files such as V1.rdm.csv."
        )
    return {folder.name: folder for folder in folders}, notes


def _chosen(places: dict[str, Path], subjects: Sequence[str] | None) -> dict[str, Path]:
    """A name that is no folder's may be of a subject inside a file, so that all must be read."""
    if subjects and all(name in places for name in subjects):
        return {name: place for name, place in places.items() if name in subjects}
    return places


def _read_areas(
    path: Path | None, catalogue: Catalogue, sheets: Sequence[str]
) -> tuple[dict[str, str], dict[str, float]]:
    """From areas.csv: each area's stream, and its level in the hierarchy."""
    if not path:
        return {}, {}
    table = tables.read_table(path, "area", sheets)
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
