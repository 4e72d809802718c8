"""Files of arrays: NumPy, MATLAB and HDF5. None can run code."""

import contextlib
import functools
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from whatwhere._io import tables
from whatwhere._io.labelled_arrays import as_responses, as_texts
from whatwhere._storage.hashing import digest, file_digest
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, first_line, some
from whatwhere.datasets.labels import Labels, label_name

BINARY_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5")
SUFFIXES = (*BINARY_SUFFIXES, *tables.SUFFIXES)
_LARGE_BYTES = 1 << 27

type Variables = Iterator[tuple[str, Any]]
"""By name: an array of numbers or text, a sparse matrix, or None for what cannot be read."""


@dataclass(frozen=True)
class LargeNpy:
    """Responses that stay in their file, and are read a few units at a time."""

    path: Path
    shape: tuple[int, ...]
    transposed: bool = False

    @property
    def T(self) -> LargeNpy:
        return LargeNpy(self.path, self.shape[::-1], not self.transposed)

    @functools.cached_property
    def digest(self) -> str:
        return digest(file_digest(self.path), self.transposed)

    def __getitem__(self, index: tuple[slice, IntArray]) -> FloatArray:
        """Line by line: a map would keep every page that it touched, and is slower."""
        stored = np.load(self.path, mmap_mode="r")
        by_unit = stored.flags.f_contiguous != self.transposed
        trials = np.arange(self.shape[0])
        lines = index[1] if by_unit else trials
        wanted = trials if by_unit else index[1]
        first = int(wanted.min())
        length = self.shape[0 if by_unit else 1]
        line = np.empty(wanted.max() + 1 - first, stored.dtype)
        picks = wanted - first
        values = np.empty((len(lines), len(wanted)), stored.dtype)
        starts = stored.offset + (lines.astype(np.int64) * length + first) * stored.itemsize
        in_a_run = np.array_equal(picks, np.arange(len(line)))
        with self.path.open("rb") as file:
            for row, start in zip(values, starts.tolist(), strict=True):
                file.seek(start)
                file.readinto((row if in_a_run else line).data)
                if not in_a_run:
                    row[:] = line[picks]
        return as_responses(values.T if by_unit else values, self.path)


@dataclass(frozen=True)
class ReorderedNpy:
    """A large file whose trials are read in another order."""

    file: LargeNpy
    rows: IntArray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.file.shape

    @property
    def digest(self) -> str:
        return digest(self.file.digest, self.rows)

    def __getitem__(self, index: tuple[slice, IntArray]) -> FloatArray:
        return self.file[index][self.rows]


def open_large(path: Path) -> LargeNpy | None:
    """A two-dimensional .npy that is better left on disk."""
    if path.suffix.lower() == ".npy" and path.stat().st_size > _LARGE_BYTES:
        with contextlib.suppress(ValueError):
            stored = np.load(path, mmap_mode="r")
            if stored.ndim == 2 and stored.dtype.kind in "fiub":
                return LargeNpy(path, stored.shape)
    return None


@dataclass(frozen=True)
class ArrayFile:
    """The variables of a file, with a struct's fields named as in MATLAB: data.responses."""

    path: Path
    variables: dict[str, Any]

    def choose(self, wanted: Sequence[str], ids: frozenset[str]) -> tuple[str, FloatArray]:
        """The variable that is `wanted`, or else the only array; vectors named in `ids` are none."""
        numeric = {
            name: value
            for name, value in self.variables.items()
            if value is None or value.dtype.kind in "fiub"
        }
        if wanted and self.path.suffix.lower() != ".npy":
            names = [name for name in numeric if name in wanted]
            names = names or [name for name in numeric if _last_part(name) in wanted]
        else:
            names = [name for name, value in numeric.items() if _n_long_axes(value) > 1]
            names = names or [
                name
                for name, value in numeric.items()
                if _n_long_axes(value) and label_name(_last_part(name)) not in ids
            ]
        if len(names) == 1 and numeric[names[0]] is not None:
            return names[0], as_responses(numeric[names[0]], self.path)
        found = some((_shown(name, numeric[name]) for name in names or numeric), 12)
        readable = [name for name in names or numeric if numeric[name] is not None]
        if not readable:
            raise InputError(f"{self.path} holds no array of numbers; found {found or 'none'}.")
        cause = f"has no one array named {some(wanted)}" if wanted else "has no one array to read"
        raise InputError(
            f"{self.path} {cause}: it holds {found}. Say which, as in --variable '{readable[0]}' "
            f"(in Python, variable='{readable[0]}')."
        )

    def labels(self, n: int, ids: frozenset[str], beside: str) -> Labels:
        """The vectors of length `n` that are text, or are named in `ids`.

        Of several with one name, the one in the same struct as the variable `beside` is kept.
        """
        found = {}
        group = beside.removesuffix(_last_part(beside))
        for name in sorted(self.variables, key=lambda name: name == group + _last_part(name)):
            value = self.variables[name]
            if not isinstance(value, np.ndarray) or value.size != n or _n_long_axes(value) > 1:
                continue
            key = label_name(_last_part(name))
            if name != beside and (value.dtype.kind in "USO" or key in ids):
                found[key] = [text.strip() for text in as_texts(value.ravel())]
        return found


def _last_part(name: str) -> str:
    return re.split(r"[./]", name)[-1]


def _n_long_axes(value: Any) -> int:
    """What cannot be read may be a matrix, so it is not passed over."""
    return 2 if value is None else sum(length > 1 for length in value.shape)


def _shown(name: str, value: Any) -> str:
    return f"{name} (an object that cannot be read)" if value is None else f"{name} {value.shape}"


def read_array_file(path: Path) -> ArrayFile:
    try:
        return ArrayFile(path, dict(_variables(path)))
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read as an array of numbers ({first_line(error)})."
        ) from error


def _variables(path: Path) -> Variables:
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        yield from _numpy_variables(path)
        return

    import h5py
    import scipy.io

    if suffix != ".mat" or h5py.is_hdf5(path):
        with h5py.File(path) as file:
            yield from _hdf5_variables("", file, is_matlab=suffix == ".mat")
        return
    try:
        loaded = scipy.io.loadmat(path, spmatrix=False)
    except scipy.io.matlab.MatReadError as error:
        raise ValueError(error) from error
    for name, value in loaded.items():
        if not name.startswith("__"):
            yield from _matlab_variables(name, value)


def _numpy_variables(path: Path) -> Variables:
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            yield "the array", loaded
        elif {"format", "shape", "data"} <= set(loaded):
            yield "the sparse matrix", sparse.load_npz(path)
        else:
            yield from loaded.items()


def _matlab_variables(name: str, value: Any) -> Variables:
    from scipy.io import matlab

    if isinstance(value, matlab.MatlabFunction):
        return
    if isinstance(value, matlab.MatlabOpaque):
        yield name, None
    elif value.dtype.names:
        for number, record in enumerate(value.ravel(order="F"), 1):
            prefix = name if value.size == 1 else f"{name}({number})"
            for field in value.dtype.names:
                yield from _matlab_variables(f"{prefix}.{field}", record[field])
    elif value.dtype.kind == "O":
        cells = [
            _matlab_variables(f"{name}{{{number}}}", cell)
            for number, cell in enumerate(value.ravel(order="F"), 1)
            if cell is not None
        ]
        yield from _cell_variables(name, cells)
    else:
        yield name, value


def _cell_variables(name: str, cells: list[Variables]) -> Variables:
    """A cell array of strings is one vector of text; any other is a variable for each cell."""
    items = [item for cell in cells for item in cell]
    values = [value for _, value in items]
    if len(items) == len(cells) and all(v is not None and v.dtype.kind == "U" for v in values):
        yield name, np.array(["".join(value.ravel()) for value in values], str)
    else:
        yield from items


def _hdf5_variables(name: str, item: Any, *, is_matlab: bool) -> Variables:
    import h5py

    if item is None:
        yield name, None  # A link to a file that is not there.
    elif isinstance(item, h5py.Dataset):
        yield from _matlab_dataset(name, item) if is_matlab else [(name, np.asarray(item))]
    elif "MATLAB_sparse" in item.attrs:
        shape = (int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1)
        parts = [np.asarray(item.get(part, [])) for part in ("data", "ir", "jc")]
        yield name, sparse.csc_array((parts[0], parts[1].astype(int), parts[2].astype(int)), shape)
    else:
        for key in item:
            if not key.startswith("#"):
                inner = f"{name}{'.' if is_matlab else '/'}{key}" if name else key
                yield from _hdf5_variables(inner, item.get(key), is_matlab=is_matlab)


def _matlab_dataset(name: str, item: Any) -> Variables:
    import h5py

    # MATLAB writes column by column, so its axes are read in reverse.
    value = np.asarray(item).T
    if "MATLAB_empty" in item.attrs:
        yield name, np.array([""]) if item.attrs.get("MATLAB_class") == b"char" else np.empty(0)
    elif "MATLAB_object_decode" in item.attrs:
        yield name, None
    elif item.attrs.get("MATLAB_class") == b"char":
        yield name, np.array(["".join(map(chr, row)) for row in value.reshape(len(value), -1)])
    elif h5py.check_ref_dtype(item.dtype):
        cells = [
            _hdf5_variables(f"{name}{{{number}}}", item.file[reference], is_matlab=True)
            for number, reference in enumerate(value.ravel(order="F"), 1)
        ]
        yield from _cell_variables(name, cells)
    else:
        yield name, value
