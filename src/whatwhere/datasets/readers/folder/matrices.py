"""A subject whose folder holds a ready matrix for each area: V1.rdm.csv, MT.rsm.npy."""

from pathlib import Path

import numpy as np

from whatwhere._io import array_files, tables
from whatwhere._io.labels import counts_up
from whatwhere._io.tables import Table, read_table
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.readers.folder import layout
from whatwhere.datasets.readers.folder.matrix_files import MatrixFile, read_matrix
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.recording import Matrices, Matrix
from whatwhere.datasets.stimuli.ids import StimulusIndex


class MatricesReader:
    """Dissimilarities (rdm) or similarities (rsm), with ids inside or in stimuli.csv."""

    expected = "matrices named like V1.rdm.csv, with the same endings"
    tables = ("stimuli",)

    def files(self, folder: Path) -> list[Path]:
        return [
            path
            for path in layout.children(folder)
            if layout.MATRIX_NAME.fullmatch(path.name)
            and path.suffix.lower() in array_files.SUFFIXES
        ]

    def read(self, subject: SubjectFolder, files: list[Path]) -> Matrices:
        matrices: dict[str, Matrix] = {}
        for path in files:
            name, _, kind = path.stem.rpartition(".")
            area = subject.catalogue.area(name)
            if area in matrices:
                raise InputError(f"{subject.path} has two matrices for {name}; keep one of them.")
            matrices[area] = _read_area(subject, path, is_similarity=kind.lower() == "rsm")
        return Matrices(matrices)


def _read_area(subject: SubjectFolder, path: Path, *, is_similarity: bool) -> Matrix:
    matrix = read_matrix(path, subject.options.variable or (), subject.options.vector)
    if matrix.ids is not None and not _are_row_numbers(matrix.ids, path, subject):
        stimuli = subject.catalogue.files.match(matrix.ids, path)
        joined = "by the ids in the file"
    else:
        table = _order_table(path, matrix)
        stimuli = subject.catalogue.listed_stimuli(table)
        joined = f"in the order of {table.path.relative_to(subject.path.parent).as_posix()}"
    if len(set(stimuli)) < len(stimuli):
        raise InputError(f"{path} has two ids for the same stimulus.")
    similarity = matrix.values if is_similarity else -matrix.values
    _require_right_kind(similarity, path, is_similarity=is_similarity)
    subject.understood.append(
        f"{path.name} is {matrix.form} of {'similarities' if is_similarity else 'dissimilarities'} "
        f"between {len(stimuli):,} stimuli, joined {joined}."
    )
    return Matrix(subject.catalogue.number(stimuli), similarity)


def _order_path(matrix_path: Path) -> Path | None:
    """stimuli.csv, in the subject's folder or else in the data set's."""
    folder = matrix_path.parent
    return layout.find(folder, "stimuli") or layout.find(folder.parent, "stimuli")


def _are_row_numbers(ids: list[str], matrix_path: Path, subject: SubjectFolder) -> bool:
    """Whether labels 0, 1, 2 ... just count the rows of stimuli.csv, as pandas writes them."""
    path = _order_path(matrix_path)
    if path is None or not counts_up(ids):
        return False
    try:
        listed = subject.catalogue.listed_stimuli(read_table(path, "stimulus"))
    except tables.NoHeaderError:
        return False
    positions = StimulusIndex(list(dict.fromkeys(listed))).find(ids, matrix_path)
    if len(listed) != len(ids) or (positions < 0).any():
        return len(listed) == len(ids)
    if (np.diff(positions) < 0).any():
        raise InputError(
            f"The labels {some(ids, 3)} of {matrix_path} could be ids, or count the rows of {path}, "
            "which has another order. Remove the labels, or that table."
        )
    return False


def _order_table(matrix_path: Path, matrix: MatrixFile) -> Table:
    path = _order_path(matrix_path)
    content = f"{matrix_path} is {matrix.form} of {len(matrix.values):,} stimuli"
    if path is None:
        raise InputError(
            f"{content} without ids, so their order is unknown. List them in the matrix's order in "
            "a column 'stimulus' of stimuli.csv, in the subject's folder or the data set's."
        )
    table = read_table(path, "stimulus")
    if len(table) != len(matrix.values):
        raise InputError(
            f"{path} has {len(table):,} rows but {content}. Each needs one row, in the matrix's order."
        )
    return table


def _require_right_kind(similarity: FloatArray, path: Path, *, is_similarity: bool) -> None:
    """A stimulus is most like itself. If each is least like itself, every score would flip."""
    diagonal = np.diag(similarity)
    pairs = similarity[np.triu_indices(len(similarity), 1)]
    pairs = pairs[~np.isnan(pairs)]
    if not len(pairs):
        raise InputError(f"{path} holds no pair of stimuli.")
    # Distances that are all negative, such as -r, may have their diagonal left at 0.
    if (diagonal.any() or is_similarity) and diagonal.max() < pairs.min():
        other = "rdm" if is_similarity else "rsm"
        raise InputError(
            f"{path} has each stimulus least like itself; if it is an {other.upper()}, name "
            f"it .{other}{path.suffix}, and if not, leave its diagonal empty."
        )
