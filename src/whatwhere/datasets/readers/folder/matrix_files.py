"""Files of ready matrices: tables, arrays, the MATLAB RSA toolbox's structs, and rsatoolbox's HDF5."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from whatwhere._io import tables
from whatwhere._io.array_files import ArrayFile, describe, family, read_array_file
from whatwhere._io.labelled_arrays import as_texts
from whatwhere._io.labels import ID_NAMES, STIMULUS_NAMES, Labels, are_numbers, counts_up
from whatwhere._io.large_arrays import is_large
from whatwhere._io.raw_arrays import RawArray, cached_pieces
from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.labels import require_no_unknown_ids
from whatwhere.datasets.readers.folder import layout
from whatwhere.datasets.readers.folder.matrix_axes import MEANING_OF_NAME
from whatwhere.datasets.readers.folder.matrix_stacks import MatrixStack, find_matrices
from whatwhere.datasets.readers.folder.matrix_tables import read_matrix_table

_ID_NAMES = STIMULUS_NAMES | ID_NAMES | {"conditions", "condition", "conds"}
_RSATOOLBOX_MATRICES = "dissimilarities"
_RSATOOLBOX_INDEX = "pattern_descriptors/index"


@dataclass(frozen=True)
class MatrixFile:
    values: FloatArray
    """(n, n), symmetric; NaN for a pair that is missing."""
    ids: list[str] | None
    """(n,), if the file or a stimuli.csv beside it holds them."""
    form: str
    """For people: "a condensed matrix", "a square matrix ('rdm')"."""


def read_matrices(path: Path, variable: Sequence[str] = ()) -> dict[str, MatrixFile]:
    """Each matrix of a file by its name, or "" if there is one. `variable` may also name matrices."""
    order_path = layout.find(path.parent, "stimuli")
    stack = open_stack(path, variable, order_path=order_path)
    ids = stack.ids
    if order_path and (ids is None or counts_up(ids)):
        listed = tables.read_table(order_path, "stimulus", variable).text("stimulus")
        # Labels 0, 1, 2 ... only count the rows, unless the stimuli are called by numbers.
        if len(listed) == stack.n_stimuli and (ids is None or not are_numbers(listed)):
            ids = listed
    names = matrix_names(stack)
    numbers = chosen_numbers(stack, variable)
    found = {}
    for number, values in zip(numbers.tolist(), stack.read(numbers), strict=True):
        stack.require_pdist_order(values)
        found[names[number]] = MatrixFile(values, ids, stack.form)
    return found


def as_square(values: FloatArray, origin: object, names: list[str] | None = None) -> FloatArray:
    """(n, n), symmetric, from one square, triangular or condensed matrix in memory."""
    stack = find_matrices(Path(str(origin)), "", values, lambda n_stimuli: False)
    if len(stack) > 1:
        raise InputError(
            f"{origin} has shape {values.shape}, but must be one matrix: square, or condensed to "
            "its n (n - 1) / 2 pairs."
        )
    if names and len(names) == stack.n_stimuli:
        stack = replace(stack, ids=names)
    (matrix,) = stack.read(np.arange(1))
    stack.require_pdist_order(matrix)
    return np.asarray(matrix)


def matrix_names(stack: MatrixStack) -> list[str]:
    """A distinct name for each matrix: as the file has it, or else its number from 1."""
    if len(stack) == 1:
        return [""]
    for names in stack.vectors.values():
        if len(set(names)) == len(names) == len(stack):
            return names
    return [str(number + 1) for number in range(len(stack))]


def chosen_numbers(stack: MatrixStack, wanted: Sequence[str]) -> IntArray:
    """The matrices whose names are `wanted`; all of them if none is."""
    named = [number for number, name in enumerate(matrix_names(stack)) if name in wanted]
    return np.array(named or range(len(stack)), np.int64)


def variables_by_area(path: Path, wanted: Sequence[str]) -> dict[str, str]:
    """Of a file that has a variable for each area, such as EVC_RDMs and IT_RDMs; else nothing."""
    if path.suffix.lower() in tables.SUFFIXES:
        return {}
    found = {}
    for name in read_array_file(path).candidates((), _ID_NAMES):
        parts = re.fullmatch(r"(\w+)_rdms?(_\w+)?", name, re.IGNORECASE)
        if parts:
            found[parts[1] + (parts[2] or "")] = name
    if len(found) < 2:
        return {}
    return {area: name for area, name in found.items() if not wanted or name in wanted}


def open_stack(
    path: Path,
    wanted: Sequence[str] = (),
    vector: Sequence[str] | None = None,
    *,
    order_path: Path | None = None,
    cache: Cache | None = None,
) -> MatrixStack:
    """The matrices of any kind of file. `order_path` is the stimuli.csv that goes with it."""

    def is_listed(n_stimuli: int) -> bool:
        if order_path is None:
            return False
        try:
            return len(tables.read_table(order_path, "stimulus", wanted)) == n_stimuli
        except tables.NoHeaderError:
            return False

    if path.suffix.lower() in tables.SUFFIXES:
        ids, table = read_matrix_table(path, wanted)
        stack = find_matrices(path, "", table, is_listed)
        if ids is None:
            return stack
        if len(stack) > 1 or len(ids) != stack.n_stimuli:
            raise InputError(
                f"{path} has {len(ids):,} ids and numbers of shape {table.shape}, but must hold "
                "one square matrix."
            )
        return replace(stack, ids=ids)

    file = read_array_file(path, vector)
    names = _matrix_variables(file, wanted)
    is_whole_file = not names and bool(wanted)
    names = names or _matrix_variables(file, ())
    if not _are_one_stack(file, names):
        raise _no_matrix_error(file, wanted)
    of_stimuli = _without(file, "rdm_descriptors")
    stack = find_matrices(
        path,
        "" if path.suffix.lower() == ".npy" else _shared_name(names),
        _stacked(file, names, cache),
        lambda n: is_listed(n) or bool(_possible_ids(of_stimuli, n, names[0])),
    )
    vectors = _axis_vectors(_without(file, "pattern_descriptors"), stack, names[0])
    stack = replace(
        stack,
        ids=_ids(of_stimuli, stack.n_stimuli, names[0]),
        vectors=vectors | _toolbox_names(file, names),
    )
    if is_whole_file and set(wanted).isdisjoint(matrix_names(stack)):
        raise _no_matrix_error(file, wanted, stack.vectors.get("name", ()))
    return stack


def _matrix_variables(file: ArrayFile, wanted: Sequence[str]) -> list[str]:
    """The variables that could hold the matrices."""
    if "measurements" in file.variables and _has(file, "obs_descriptors", "channel_descriptors"):
        raise InputError(
            f"{file.path} is an rsatoolbox Dataset, with measurements of shape "
            f"{file.variables['measurements'].shape} and no matrices. Save the result of its "
            "calc_rdm; or name this file responses.h5, beside a trials.csv and a units.csv."
        )
    if _RSATOOLBOX_MATRICES in file.variables and _has(file, "rdm_descriptors"):
        return [_RSATOOLBOX_MATRICES]
    names = file.candidates(wanted, _ID_NAMES | frozenset(MEANING_OF_NAME))
    # The RSA toolbox keeps a colour beside each matrix, which could be the pairs of three stimuli.
    return [name for name in names if re.sub(r"\.color$", ".RDM", name) == name or len(names) == 1]


def _has(file: ArrayFile, *groups: str) -> bool:
    return any(name.startswith(groups) for name in file.variables)


def _without(file: ArrayFile, group: str) -> ArrayFile:
    kept = {name: value for name, value in file.variables.items() if not name.startswith(group)}
    return replace(file, variables=kept)


def _are_one_stack(file: ArrayFile, names: list[str]) -> bool:
    """One array, or arrays of one shape in a struct array or a cell array."""
    shapes = {getattr(file.variables[name], "shape", None) for name in names}
    return len(set(map(family, names))) == len(shapes) == 1 and None not in shapes


def _shared_name(names: list[str]) -> str:
    return names[0] if len(names) == 1 else family(names[0])


def _stacked(file: ArrayFile, names: list[str], cache: Cache | None) -> np.ndarray | RawArray:
    if len(names) == 1:
        return file.array(names[0], cache)
    shape = (len(names), *file.variables[names[0]].shape)
    n_bytes = 8 * math.prod(shape)
    members = (np.ascontiguousarray(file.array(name), np.float64) for name in names)
    if not (cache and is_large(n_bytes)):
        return np.stack(list(members))
    key = digest("stacked variables", file_stamp(file.path), names)
    entry = cached_pieces(cache, key, lambda: members, n_bytes, f"Unpacking {file.path.name}")
    return RawArray(entry, shape, np.dtype(np.float64))


def _no_matrix_error(
    file: ArrayFile, wanted: Sequence[str], matrices: Sequence[str] = ()
) -> InputError:
    arrays = file.arrays
    held = describe({name: arrays[name] for name in file.candidates((), frozenset()) or arrays})
    if matrices:
        held += f", named {some(matrices, 12)}"
    named = f" named {some(wanted)}" if wanted else ""
    return InputError(
        f"{file.path} has no one matrix or stack of matrices{named}: it holds "
        f"{held or 'no array of numbers'}. Name the matrices with --variable (in Python, "
        f"variable=); responses go in responses{file.path.suffix}, as trials by units."
    )


def _possible_ids(file: ArrayFile, n_stimuli: int, beside: str) -> Labels:
    # rsatoolbox numbers the stimuli by itself.
    found = _without(file, _RSATOOLBOX_INDEX).labels(n_stimuli, _ID_NAMES, beside)
    return {name: texts for name, texts in found.items() if name not in MEANING_OF_NAME}


def _ids(file: ArrayFile, n_stimuli: int, beside: str) -> list[str] | None:
    """Of the vectors beside a matrix, the one that names each stimulus once."""
    found = _possible_ids(file, n_stimuli, beside)
    distinct = {name: texts for name, texts in found.items() if len(set(texts)) == len(texts)}
    names = [name for name in found if name in STIMULUS_NAMES]
    names = names or [name for name in distinct if name in _ID_NAMES] or list(distinct)
    if len({tuple(found[name]) for name in names}) > 1:
        raise InputError(
            f"{file.path} holds {some(names)}, and any could be the ids. Say which, as in --vector "
            f"{names[0]}=stimulus (in Python, vector='{names[0]}=stimulus')."
        )
    ids = found[names[0]] if names else None
    if ids is None or counts_up(ids):
        # What is left of rsatoolbox's index may show that the stimuli were put in another order.
        known = (_ID_NAMES - {"index"}) | frozenset(MEANING_OF_NAME)
        unknown = file.unknown_numbers(n_stimuli, known, beside)
        require_no_unknown_ids(unknown, {}, "stimulus", file.path)
    return ids


def _axis_vectors(file: ArrayFile, stack: MatrixStack, beside: str) -> Labels:
    """The vectors whose names say that they are subjects, sessions, areas or times; and names."""
    vectors = {}
    for length in set(stack.lengths):
        found = file.labels(length, frozenset(MEANING_OF_NAME), beside)
        for name, texts in found.items():
            if name in MEANING_OF_NAME:
                vectors[MEANING_OF_NAME[name]] = texts
            elif len(set(texts)) == length and (
                length != stack.n_stimuli or _has(file, "rdm_desc")
            ):
                vectors["name"] = texts
    return vectors


def _toolbox_names(file: ArrayFile, names: list[str]) -> Labels:
    """The field `name` of a struct array, which the RSA toolbox fills as "IT | BE | Session: 1"."""
    fields = [file.variables.get(re.sub(r"\.\w+$", ".name", name)) for name in names]
    if not all(isinstance(text, np.ndarray) and text.dtype.kind == "U" for text in fields):
        return {}
    labels = ["".join(as_texts(np.ravel(text))).strip() for text in fields]  # type: ignore[arg-type]
    rows = [[part.strip() for part in label.split("|")] for label in labels]
    vectors = {"name": labels}
    if len({len(row) for row in rows}) > 1 or len(rows[0]) not in (2, 3):
        return vectors
    areas, *others = map(list, zip(*rows, strict=True))
    if all(text.lower().startswith("session") for text in others[-1]):
        vectors["session"] = others.pop()
    if len(others) > 1:
        return {"name": labels}
    return vectors | {"area": areas} | ({"subject": others[0]} if others else {})
