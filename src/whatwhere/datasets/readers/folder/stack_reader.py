"""One file of ready matrices, as the matrices of each subject and area."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from whatwhere._io import tables
from whatwhere._io.labelled_arrays import as_texts
from whatwhere._io.labels import Labels, counts_up
from whatwhere._io.large_arrays import is_sizeable
from whatwhere._io.raw_arrays import PIECE_BYTES, RawArray, cached_pieces
from whatwhere._io.tables import read_table
from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.parallel import spans
from whatwhere.datasets.readers.folder import layout
from whatwhere.datasets.readers.folder.matrix_axes import MEANINGS, label_matrices, parse_stack
from whatwhere.datasets.readers.folder.matrix_files import (
    chosen_numbers,
    matrix_names,
    open_stack,
)
from whatwhere.datasets.readers.folder.matrix_stacks import MatrixStack
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.readers.folder.trial_times import read_times
from whatwhere.datasets.recording import Matrix, MatrixCourse
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.datasets.stimuli.ids import StimulusIndex

SAYS_DISSIMILARITY = re.compile(r"(?<![a-z])rdm|RDM|[dD]issimilarit")
_SAYS_SIMILARITY = re.compile(r"(?<![a-z])rsm|RSM")

type BySubject = dict[str | None, dict[str, Matrix]]
"""The matrices of each subject's areas; under None if the file does not name a subject."""


def is_named_for_area(path: Path) -> bool:
    """Whether a file's name gives its area and kind, as V1.rdm.mat does."""
    return bool(layout.MATRIX_NAME.fullmatch(path.name))


class StackReader:
    """Reads one file of matrices, with the tables that lie beside it."""

    def __init__(self, subject: SubjectFolder, path: Path, area: str, variable: str) -> None:
        """`area` and `variable` are empty, unless the file has a variable for each area."""
        self._area = area
        self._subject = subject
        self._path = path
        self._wanted = subject.options.variable or ()
        self._order_path = self._find_table("stimuli")
        self._stack: MatrixStack = open_stack(
            path,
            [variable] if variable else self._wanted,
            subject.options.vector,
            order_path=self._order_path,
            cache=subject.cache,
        )
        self._is_similarity = _is_similarity(self._stack)
        self.numbers_its_subjects = False

    def read(self) -> BySubject:
        labels = self._labels()
        stimuli, joined = self._stimuli()
        if len(set(stimuli)) < len(stimuli):
            raise InputError(f"{self._path} has two ids for the same stimulus.")
        numbers = self._subject.catalogue.number(stimuli)
        kind = "similarities" if self._is_similarity else "dissimilarities"
        self._subject.understood.append(
            f"{self._path.name} is {self._stack.form} of {kind} between {len(stimuli):,} stimuli, "
            f"joined {joined}.{_describe_axes(labels)}"
        )

        found: BySubject = defaultdict(dict)
        empty = []
        labels = labels.assign(area=self._areas(labels), subject=labels.get("subject", ""))
        for (name, area), group in labels.groupby(["subject", "area"], sort=False):
            matrix = self._matrix(group, numbers)
            if np.isnan(matrix.similarity[np.triu_indices(len(numbers), 1)]).all():
                empty.append(f"{area} of {name}")
                continue
            _require_right_kind(matrix.similarity, self._path, is_similarity=self._is_similarity)
            if not found:
                self._stack.require_pdist_order(matrix.similarity)
            found[str(name) or None][self._subject.catalogue.area(str(area))] = matrix
        if not found:
            raise InputError(f"{self._path} holds no pair of stimuli.")
        if empty:
            self._subject.notes.append(f"{self._path.name} has no values for {some(empty)}.")
        return found

    def _find_table(self, stem: str) -> Path | None:
        """Beside the file; or, from a subject's folder, in the data set's."""
        folder = self._path.parent
        found = layout.find(folder, stem)
        if found or self._subject.is_alone:
            return found
        return layout.find(folder.absolute().parent, stem)

    def _labels(self) -> pd.DataFrame:
        """A row for each matrix that is read, under its number."""
        numbers = chosen_numbers(self._stack, self._wanted)
        if len(numbers) == 1:
            name = matrix_names(self._stack)[numbers[0]]
            return pd.DataFrame({"area": name} if name else {}, numbers)
        listed = self._axis_tables()
        stated = parse_stack(self._subject.options.stack)
        labels = label_matrices(self._stack, listed, stated).loc[numbers]
        if "subject" in labels and labels["subject"].nunique() == 1:
            return labels.drop(columns="subject")
        is_listed = {"subject", "name"} & {*listed, *self._stack.vectors}
        self.numbers_its_subjects = "subject" in labels and not is_listed
        return labels

    def _axis_tables(self) -> Labels:
        listed: Labels = {}
        # Only beside the file: the data set's subjects.csv says nothing of one subject's stack.
        path = layout.find(self._path.parent, "subjects")
        if path:
            table = read_table(path, "subject", self._wanted)
            listed["subject"] = table.text("subject")
            if "session" in table:
                listed["session"] = table.text("session")
        path = self._find_table("times")
        if path:
            listed["time"] = as_texts(read_times(path, self._wanted))
        return listed

    def _areas(self, labels: pd.DataFrame) -> pd.Series | str:
        """The file's name gives the area, unless it holds several or is not named for one."""
        is_named = is_named_for_area(self._path)
        if "area" in labels and (labels["area"].nunique() > 1 or not is_named):
            return labels["area"]
        return self._path.stem.rpartition(".")[0] if is_named else self._area or self._path.stem

    def _stimuli(self) -> tuple[list[Stimulus], str]:
        """The stimulus of each row, and how they were joined."""
        ids = self._stack.ids
        catalogue = self._subject.catalogue
        if ids is not None and not self._are_row_numbers(ids):
            return catalogue.files.match(ids, self._path), "by the ids in the file"
        content = f"{self._path} is {self._stack.form} of {self._stack.n_stimuli:,} stimuli"
        if self._order_path is None:
            raise InputError(
                f"{content} without ids, so their order is unknown. List them in the matrix's order "
                "in a column 'stimulus' of stimuli.csv, beside the file or in the data set's folder."
            )
        table = read_table(self._order_path, "stimulus", self._wanted)
        if len(table) != self._stack.n_stimuli:
            raise InputError(
                f"{table.path} has {len(table):,} rows but {content}. Each needs one row, in the "
                "matrix's order."
            )
        shown = table.path.absolute().relative_to(self._path.absolute().parent.parent)
        return catalogue.listed_stimuli(table), f"in the order of {shown.as_posix()}"

    def _are_row_numbers(self, ids: list[str]) -> bool:
        """Whether labels 0, 1, 2 ... just count the rows of stimuli.csv, as pandas writes them."""
        if self._order_path is None or not counts_up(ids):
            return False
        try:
            table = read_table(self._order_path, "stimulus", self._wanted)
        except tables.NoHeaderError:
            return False
        listed = self._subject.catalogue.listed_stimuli(table)
        positions = StimulusIndex(list(dict.fromkeys(listed))).find(ids, self._path)
        if len(listed) != len(ids) or (positions < 0).any():
            return len(listed) == len(ids)
        if (np.diff(positions) < 0).any():
            raise InputError(
                f"The labels {some(ids, 3)} of {self._path} could be ids, or count the rows of "
                f"{table.path}, which has another order. Remove the labels, or that table."
            )
        return False

    def _matrix(self, labels: pd.DataFrame, stimuli: IntArray) -> Matrix:
        """From the rows of one subject's area: sessions are averaged, and time is kept."""
        numbers = labels.index.to_numpy()
        if "time" not in labels or labels["time"].nunique() == 1:
            return Matrix(stimuli, next(self._means([numbers]))[0])
        times, time_numbers = np.unique(labels["time"].to_numpy(float), return_inverse=True)
        by_time = [numbers[time_numbers == number] for number in range(len(times))]
        shape = (len(times), len(stimuli), len(stimuli))
        n_bytes = 8 * len(times) * len(stimuli) ** 2
        values: FloatArray | RawArray
        if is_sizeable(n_bytes) or isinstance(self._stack.values, RawArray):
            stamp = file_stamp(self._path)
            parts = (self._stack.variable, self._stack.matrix_axes, self._is_similarity)
            key = digest("matrices over time", stamp, *parts, numbers, time_numbers)
            purpose = f"Reading {self._path.name}"
            cache = self._subject.cache
            entry = cached_pieces(cache, key, lambda: self._means(by_time), n_bytes, purpose)
            values = RawArray(entry, shape, np.dtype(np.float64))
        else:
            values = np.concatenate(list(self._means(by_time)))
        course = MatrixCourse(values, times, np.arange(len(stimuli)))

        # What comes before the stimulus is left out, if anything comes after.
        start, stop = course.span
        start = max(start, 0.0) if times[-1] >= 0 else start
        note = (
            f"Responses are averaged from {start:g} to {stop:g} s after each onset, which is all "
            f"that the matrices of {self._path.name} cover."
        )
        if note not in self._subject.notes:
            self._subject.notes.append(note)
        return Matrix(stimuli, course.mean(start, stop), course, (start, stop))

    def _means(self, groups: list[IntArray]) -> Iterator[FloatArray]:
        """(n_groups, n, n) in pieces: the mean similarity of each group of matrices."""
        group_bytes = 8 * self._stack.n_stimuli**2 * max(map(len, groups))
        for part in spans(len(groups), max(1, PIECE_BYTES // group_bytes)):
            sizes = [len(group) for group in groups[part]]
            matrices = self._stack.read(np.concatenate(groups[part]))
            if max(sizes) > 1:
                starts = np.cumsum(sizes) - sizes
                n_recorded = np.add.reduceat(~np.isnan(matrices), starts, dtype=np.int32)
                with np.errstate(invalid="ignore"):
                    matrices = np.add.reduceat(np.nan_to_num(matrices), starts) / n_recorded
            yield np.ascontiguousarray(matrices if self._is_similarity else -matrices)


def _describe_axes(labels: pd.DataFrame) -> str:
    parts = []
    for meaning in MEANINGS:
        values = labels[meaning].unique() if meaning in labels else ()
        if len(values) < 2:
            continue
        detail = "averaged" if meaning == "session" else some(values, 3)
        if meaning == "time":
            detail = f"{min(values):g} to {max(values):g} s"
        parts.append(f"{len(values):,} {meaning}s ({detail})")
    return f" They are of {' and '.join(parts)}." if parts else ""


def _is_similarity(stack: MatrixStack) -> bool:
    """By the file's ending, or else by what it or its variable is called."""
    path = stack.path
    if is_named_for_area(path):
        is_similarity = path.stem.lower().endswith(".rsm")
        if is_similarity and stack.variable == "dissimilarities":
            raise InputError(f"{path} holds dissimilarities; name it .rdm{path.suffix}.")
        return is_similarity
    names = f"{path.stem} {stack.variable}"
    is_similarity = bool(_SAYS_SIMILARITY.search(names))
    if is_similarity == bool(SAYS_DISSIMILARITY.search(names)):
        raise InputError(
            f"{path} could hold {stack.form}, but does not say of what. Name dissimilarities like "
            f"V1.rdm{path.suffix}, similarities like V1.rsm{path.suffix}, and an array of trials by "
            f"units responses{path.suffix}."
        )
    return is_similarity


def _require_right_kind(similarity: FloatArray, path: Path, *, is_similarity: bool) -> None:
    """A stimulus is most like itself. If each is least like itself, every score would flip."""
    diagonal = np.diag(similarity)
    pairs = similarity[np.triu_indices(len(similarity), 1)]
    pairs = pairs[~np.isnan(pairs)]
    # Distances that are all negative, such as -r, may have their diagonal left at 0.
    if (diagonal.any() or is_similarity) and diagonal.max() < pairs.min():
        other = "rdm" if is_similarity else "rsm"
        raise InputError(
            f"{path} has each stimulus least like itself; if it is an {other.upper()}, name "
            f"it .{other}{path.suffix}, and if not, leave its diagonal empty."
        )
