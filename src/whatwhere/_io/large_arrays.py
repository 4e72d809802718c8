"""Large .npy files of responses, which stay on disk."""

import contextlib
import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from whatwhere._io.labelled_arrays import as_responses
from whatwhere._storage.hashing import digest, file_digest
from whatwhere._utils.arrays import FloatArray, IntArray

_LARGE_BYTES = 1 << 27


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


def with_row_order(
    values: FloatArray | LargeNpy, rows: IntArray
) -> FloatArray | LargeNpy | ReorderedNpy:
    """The trials in the order of `rows`, without a copy if they are so already."""
    if np.array_equal(rows, np.arange(len(rows))):
        return values
    return values[rows] if isinstance(values, np.ndarray) else ReorderedNpy(values, rows)


def open_large(path: Path) -> LargeNpy | None:
    """A two-dimensional .npy that is better left on disk."""
    if path.suffix.lower() == ".npy" and path.stat().st_size > _LARGE_BYTES:
        with contextlib.suppress(ValueError):
            stored = np.load(path, mmap_mode="r")
            if stored.ndim == 2 and stored.dtype.kind in "fiub":
                return LargeNpy(path, stored.shape)
    return None
