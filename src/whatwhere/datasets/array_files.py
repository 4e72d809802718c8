"""A file that holds one array of numbers: NumPy, MATLAB, HDF5 or a table. None can run code."""

import contextlib
import functools
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from whatwhere.arrays import FloatArray, IntArray
from whatwhere.datasets import tables
from whatwhere.datasets.dataset import as_responses
from whatwhere.datasets.number_tables import read_numbers
from whatwhere.errors import InputError, first_line, some
from whatwhere.storage.hashing import digest, file_digest

SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", *tables.SUFFIXES)
_LARGE_BYTES = 1 << 27


@dataclass(frozen=True)
class LargeNpy:
    """Responses that stay in their file, and are read a few units at a time."""

    path: Path
    shape: tuple[int, ...]
    transposed: bool = False

    @property
    def T(self) -> "LargeNpy":
        return LargeNpy(self.path, self.shape[::-1], not self.transposed)

    @functools.cached_property
    def digest(self) -> str:
        return digest(file_digest(self.path), self.transposed)

    def __getitem__(self, index: tuple[slice, IntArray]) -> FloatArray:
        """Line by line: a map would keep every page that it touched, and is slower."""
        units, stored = index[1], np.load(self.path, mmap_mode="r")
        by_unit, trials = stored.flags.f_contiguous != self.transposed, np.arange(self.shape[0])
        lines, wanted = (units, trials) if by_unit else (trials, units)
        first, length = int(wanted.min()), self.shape[0 if by_unit else 1]
        line, picks = np.empty(wanted.max() + 1 - first, stored.dtype), wanted - first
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


def read_responses(path: Path) -> FloatArray | LargeNpy:
    if path.suffix.lower() == ".npy" and path.stat().st_size > _LARGE_BYTES:
        with contextlib.suppress(ValueError):
            if (stored := np.load(path, mmap_mode="r")).ndim == 2 and stored.dtype.kind in "fiub":
                return LargeNpy(path, stored.shape)
    return as_responses(read_matrix(path), path)


def read_matrix(path: Path) -> FloatArray:
    """The one two-dimensional array in the file."""
    if path.suffix.lower() in tables.SUFFIXES:
        return read_numbers(path)
    try:
        arrays = _arrays(path)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read as an array of numbers ({first_line(error)})."
        ) from error
    numeric = {name: array for name, array in arrays.items() if array.dtype.kind in "fiub"}
    matrices = {n: a for n, a in numeric.items() if a.ndim == 2 and min(a.shape) > 1} or numeric
    if len(matrices) != 1 or (matrix := next(iter(matrices.values()))).ndim > 2:
        found = some(f"{name} {array.shape}" for name, array in numeric.items()) or "none"
        raise InputError(f"{path} must hold one array of trials by units; found {found}.")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def _arrays(path: Path) -> dict[str, np.ndarray]:
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {"an array": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)

    import h5py
    import scipy.io

    if suffix == ".mat" and not h5py.is_hdf5(path):
        try:
            loaded = scipy.io.loadmat(path)
        except scipy.io.matlab.MatReadError as error:
            raise ValueError(error) from error
        return {name: value for name, value in loaded.items() if isinstance(value, np.ndarray)}
    arrays = {}

    def collect(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and not name.startswith("#"):
            # MATLAB writes column by column, so its axes are read in reverse.
            arrays[name] = np.asarray(item).T if suffix == ".mat" else np.asarray(item)

    with h5py.File(path) as file:
        file.visititems(collect)
    return arrays
