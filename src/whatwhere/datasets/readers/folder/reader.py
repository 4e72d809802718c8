"""A user's data set folder; docs/data.md describes the layout."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from whatwhere._io import images, tables
from whatwhere._io.labelled_arrays import ORIENTATIONS, with_numbering
from whatwhere._io.tables import Table, read_table
from whatwhere._storage.cache import Cache
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, require_known, some
from whatwhere.datasets import labels
from whatwhere.datasets.dataset import (
    Dataset,
    Matrices,
    Matrix,
    Recording,
    as_names,
    units_by_area,
)
from whatwhere.datasets.labels import NUMBERING, Join, Labels
from whatwhere.datasets.readers.folder import layout as folder_layout
from whatwhere.datasets.readers.folder import trial_times
from whatwhere.datasets.readers.folder.layout import MatrixPath, find
from whatwhere.datasets.readers.folder.matrix_files import read_matrix
from whatwhere.datasets.readers.folder.response_files import Axis, in_order, read_responses
from whatwhere.datasets.stimuli.collect import DepthFile, File, Stimulus
from whatwhere.datasets.stimuli.ids import StimulusFiles, StimulusIndex

SIMULATED_MARK = "SIMULATED.txt"
OPTIONS = ("variable", "orientation")


def read_folder(
    root: Path,
    subjects: Sequence[str] | None = None,
    *,
    variable: str | Sequence[str] | None = None,
    orientation: str | None = None,
) -> Dataset:
    """Read the chosen subjects, or all. `load_dataset` describes the options."""
    if orientation is not None:
        require_known("orientation", orientation, ORIENTATIONS)
    folders, notes = folder_layout.subject_folders(root)
    if not folders:
        raise InputError(
            f"{root} has no subject: each needs a folder with responses.npy, trials.csv and "
            "units.csv, or with files such as V1.rdm.csv."
        )
    for name in subjects or ():
        require_known("subject", name, [folder.name for folder in folders])
    reader = _Reader(root, as_names(variable) or (), orientation)
    streams, hierarchy = reader.area_table(find(root, "areas"))
    chosen = [folder for folder in folders if not subjects or folder.name in subjects]
    recorded = {folder.name: reader.subject(folder) for folder in chosen}

    # A fixed order makes every split independent of the order of rows in any file.
    stimuli = sorted(reader.stimuli, key=Stimulus.sort_key)
    place = np.argsort([reader.stimuli[stimulus] for stimulus in stimuli])
    return Dataset(
        root.resolve().name,
        _with_depth(stimuli, find(root, "depth", [""])),
        {name: _renumbered(subject, place) for name, subject in recorded.items()},
        streams,
        hierarchy,
        simulated=(root / SIMULATED_MARK).exists(),
        notes=[*notes, *reader.notes],
        understood=[*reader.understood, *reader.unused_files()],
    )


def _with_depth(stimuli: list[Stimulus], folder: Path | None) -> list[Stimulus]:
    if folder is None:
        return stimuli
    names = [stimulus.name for stimulus in stimuli]
    maps = StimulusFiles(folder, (*images.SUFFIXES, ".npy")).match(names, folder.parent)
    paths = [found.source.path for found in maps if isinstance(found.source, File)]
    return [replace(s, depth=DepthFile(path)) for s, path in zip(stimuli, paths, strict=True)]


def _renumbered(subject: Recording | Matrices, place: IntArray) -> Recording | Matrices:
    if isinstance(subject, Recording):
        return replace(subject, stimulus=place[subject.stimulus])
    areas = {}
    for area, matrix in subject.areas.items():
        order = np.argsort(place[matrix.stimuli])
        areas[area] = Matrix(place[matrix.stimuli][order], matrix.similarity[np.ix_(order, order)])
    return Matrices(areas)


def _required_table(folder: Path, stem: str, key: str) -> Table:
    path = find(folder, stem)
    if path is None:
        raise folder_layout.missing_file(folder, f"{stem}.csv")
    table = read_table(path, key)
    if not len(table):
        raise InputError(f"{path} has a header but no rows.")
    return table


class _Reader:
    """Reads subjects, numbering their stimuli and settling the spelling of areas as they come."""

    def __init__(self, root: Path, variable: Sequence[str], orientation: str | None) -> None:
        self.stimuli: dict[Stimulus, int] = {}
        self.notes: list[str] = []
        self.understood: list[str] = []
        self._root = root
        self._variable = variable
        self._orientation = orientation
        self._files = StimulusFiles(find(root, "stimuli", [""]))
        self._spellings: dict[str, str] = {}

    def _area(self, name: str) -> str:
        return self._spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)

    def _number(self, stimuli: Sequence[Stimulus]) -> IntArray:
        return np.array([self.stimuli.setdefault(s, len(self.stimuli)) for s in stimuli], np.int64)

    def unused_files(self) -> list[str]:
        used = {stimulus.name for stimulus in self.stimuli}
        unused = [file.name for file in self._files.index.stimuli if file.name not in used]
        return [f"No subject saw these files of stimuli/: {some(unused)}."] if unused else []

    def area_table(self, path: Path | None) -> tuple[dict[str, str], dict[str, float]]:
        """Each area's stream, and its level in the hierarchy."""
        if not path:
            return {}, {}
        table = read_table(path, "area")
        areas = [self._area(name) for name in table.text("area")]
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

    def subject(self, folder: Path) -> Recording | Matrices:
        files = folder_layout.subject_files(folder)
        self.notes += files.notes
        if files.responses:
            return self._recording(files.responses)
        areas: dict[str, Matrix] = {}
        for file in files.matrices:
            if self._area(file.area) in areas:
                raise InputError(f"{folder} has two matrices for {file.area}; keep one of them.")
            areas[self._area(file.area)] = self._matrix(file)
        return Matrices(areas)

    def _matrix(self, file: MatrixPath) -> Matrix:
        path = file.path
        matrix = read_matrix(path, self._variable)
        if matrix.ids is not None and not self._only_numbered(matrix.ids, path):
            stimuli = self._files.match(matrix.ids, path)
            order = "by the ids in the file"
        else:
            table = self._order_table(path, matrix.form, len(matrix.values))
            stimuli = self._listed_stimuli(table)
            order = f"in the order of {table.path.relative_to(self._root).as_posix()}"
        if len(set(stimuli)) < len(stimuli):
            raise InputError(f"{path} has two ids for the same stimulus.")
        similarity = matrix.values if file.kind == "rsm" else -matrix.values
        _require_right_kind(similarity, file)
        self.understood.append(
            f"{path.parent.name}: {path.name} is {matrix.form} of "
            f"{'similarities' if file.kind == 'rsm' else 'dissimilarities'} between "
            f"{len(stimuli):,} stimuli, joined {order}."
        )
        return Matrix(self._number(stimuli), similarity)

    def _order_path(self, matrix: Path) -> Path | None:
        return find(matrix.parent, "stimuli") or find(self._root, "stimuli")

    def _only_numbered(self, ids: list[str], matrix: Path) -> bool:
        """Whether labels 0, 1, 2 ... just count the rows of stimuli.csv, as pandas writes them."""
        path = self._order_path(matrix)
        if path is None or not labels.counts_up(ids):
            return False
        try:
            listed = self._listed_stimuli(read_table(path, "stimulus"))
        except tables.NoHeaderError:
            return False
        positions = StimulusIndex(list(dict.fromkeys(listed))).find(ids, matrix)
        if len(listed) != len(ids) or (positions < 0).any():
            return len(listed) == len(ids)
        if (np.diff(positions) < 0).any():
            raise InputError(
                f"The labels {some(ids, 3)} of {matrix} could be ids, or count the rows of {path}, "
                "which has another order. Remove the labels, or that table."
            )
        return False

    def _order_table(self, matrix: Path, form: str, n_stimuli: int) -> Table:
        path = self._order_path(matrix)
        if path is None:
            raise InputError(
                f"{matrix} is {form} of {n_stimuli:,} stimuli without ids, so their order is "
                "unknown. List them in the matrix's order in a column 'stimulus' of stimuli.csv, "
                "in the subject's folder or the data set's."
            )
        table = read_table(path, "stimulus")
        if len(table) != n_stimuli:
            raise InputError(
                f"{path} has {len(table):,} rows but {matrix} is {form} of {n_stimuli:,} stimuli. "
                "Each needs one row, in the matrix's order."
            )
        return table

    def _recording(self, path: Path) -> Recording:
        folder = path.parent
        trials = _required_table(folder, "trials", "stimulus")
        units = _required_table(folder, "units", "area")
        shown = self._listed_stimuli(trials)
        stimulus = self._number(shown)
        times_path = find(folder, "times")
        if times_path:
            times = trial_times.read_times(times_path)
            rows = _sample_axis(path, times_path, len(times))
        else:
            rows = _trial_axis(path, trials, shown)
        fitted = read_responses(
            path, rows, _unit_axis(path, units), self._variable, self._orientation
        )

        traces = None
        if times_path:
            values = fitted.values
            whole = values if isinstance(values, np.ndarray) else values[:, np.arange(len(units))]
            traces, notes = trial_times.read_traces(whole, times, trials)
            self.notes += notes
            order = np.argsort(trials.numbers("onset"))
            presented = "Trials are averaged from their onsets, and are in that order."
        else:
            some_units = fitted.values[:, np.arange(min(len(units), 256))]
            self.notes += trial_times.check_copies(trials, stimulus, some_units)
            by_onset = trial_times.presentation_order(trials)
            by = f"the rows of {trials.path.name}" if by_onset is None else "their onsets"
            presented = f"Trials were shown in the order of {by}."
            order = np.arange(len(trials)) if by_onset is None else by_onset
        self.understood.append(f"{folder.name}: {fitted.account} {presented}")
        names = units.text("area", optional=True)
        return Recording(
            stimulus[order],
            traces[0].mean(0.0, traces[1]) if traces else in_order(fitted.values, order),
            units_by_area(["" if tables.is_missing(name) else self._area(name) for name in names]),
            _noise_ceiling(units),
        )

    def _listed_stimuli(self, table: Table) -> list[Stimulus]:
        """The stimulus of each row: a file, or a range of its frames."""
        stimuli = self._files.match(table.text("stimulus"), table.path)
        if "start_frame" not in table and "stop_frame" not in table:
            return stimuli
        starts = table.integers("start_frame")
        stops = table.integers("stop_frame")
        is_range = (starts >= 0) & (starts < stops)
        table.require("start_frame", is_range, "must be 0 or more, and below stop_frame")
        return [
            replace(stimulus, start=int(start), stop=int(stop))
            for stimulus, start, stop in zip(stimuli, starts, stops, strict=True)
        ]


def _columns(table: Table) -> Labels:
    """With row numbers, so that responses that are numbered out of order are noticed."""
    columns = table.columns()
    return columns if NUMBERING in columns else with_numbering({}, len(table)) | columns


def _trial_axis(responses: Path, trials: Table, shown: list[Stimulus]) -> Axis:
    columns = _columns(trials)

    def join(found: Labels) -> Join | None:
        positions: dict[Stimulus, int] = {}
        numbers = np.array([positions.setdefault(s, len(positions)) for s in shown])
        index = StimulusIndex(list(positions))
        return labels.join_trials(found, columns, numbers, index, (responses, trials.path))

    return Axis(trials.path, "trial", len(trials), columns, join)


def _sample_axis(responses: Path, times: Path, n_samples: int) -> Axis:
    def require_rising(found: Labels) -> None:
        for texts in filter(labels.are_numbers, found.values()):
            if (np.diff(np.array(texts, float)) < 0).any():
                raise InputError(
                    f"The samples of {responses} are labelled out of order ({some(texts)}); sort "
                    f"them as in {times.name}."
                )

    return Axis(times, "sample", n_samples, {}, require_rising)


def _unit_axis(responses: Path, units: Table) -> Axis:
    columns = _columns(units)

    def join(found: Labels) -> Join | None:
        return labels.join(found, columns, labels.UNIT_NAMES, (responses, units.path))

    return Axis(units.path, "unit", len(units), columns, join)


def _require_right_kind(similarity: FloatArray, file: MatrixPath) -> None:
    """A stimulus is most like itself. If each is least like itself, every score would flip."""
    diagonal = np.diag(similarity)
    pairs = similarity[np.triu_indices(len(similarity), 1)]
    pairs = pairs[~np.isnan(pairs)]
    if not len(pairs):
        raise InputError(f"{file.path} holds no pair of stimuli.")
    # Distances that are all negative, such as -r, may have their diagonal left at 0.
    if (diagonal.any() or file.kind == "rsm") and diagonal.max() < pairs.min():
        other = "rdm" if file.kind == "rsm" else "rsm"
        raise InputError(
            f"{file.path} has each stimulus least like itself; if it is an {other.upper()}, name "
            f"it .{other}{file.path.suffix}, and if not, leave its diagonal empty."
        )


def _noise_ceiling(units: Table) -> FloatArray | None:
    """NaN for a unit whose cell is empty."""
    if "noise_ceiling" not in units:
        return None
    ceiling = units.numbers("noise_ceiling", optional=True)
    units.require(
        "noise_ceiling", ~(ceiling > 1), "must be a share of variance, at most 1, not a percentage"
    )
    return ceiling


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

    @staticmethod
    def matches(path: Path) -> bool:
        return False

    def read(
        self,
        path: Path,
        *,
        subjects: Sequence[str] | None,
        areas: Sequence[str] | None,
        cache: Cache,
    ) -> Dataset:
        return read_folder(path, subjects, variable=self.variable, orientation=self.orientation)
