"""Large arrays of responses, which stay on disk."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from whatwhere._io.labelled_arrays import as_responses
from whatwhere._io.raw_arrays import RawArray
from whatwhere._storage.hashing import digest, file_digest
from whatwhere._utils.arrays import FloatArray, IntArray

_LARGE_BYTES = 1 << 27
_MOST_SHARES = 32
_N_SHARES = ContextVar("n_shares", default=1)


@contextlib.contextmanager
def sharing_memory(n_subjects: int) -> Iterator[None]:
    """While these subjects are read, each may keep only its share of `_LARGE_BYTES` in memory."""
    token = _N_SHARES.set(min(_N_SHARES.get() * max(n_subjects, 1), _MOST_SHARES))
    try:
        yield
    finally:
        _N_SHARES.reset(token)


def is_large(n_bytes: int) -> bool:
    """Whether an array of this size stays on disk."""
    return n_bytes * _N_SHARES.get() > _LARGE_BYTES


def is_sizeable(n_bytes: int) -> bool:
    """Whether a few of this size would be large together."""
    return is_large(16 * n_bytes)


def is_read_late(shape: Sequence[int], dtype: np.dtype) -> bool:
    """Whether a file's variable is left unread until it is chosen. Vectors may be labels."""
    is_matrix = sum(length > 1 for length in shape) > 1
    return is_matrix and dtype.kind in "fiub" and is_sizeable(math.prod(shape) * dtype.itemsize)


@dataclass(frozen=True)
class LargeNpy:
    """Responses that stay on disk, and are read a few units at a time."""

    path: Path
    shape: tuple[int, ...]
    transposed: bool = False
    raw: RawArray | None = None
    """The numbers, if the file is no .npy."""
    variable: str = ""

    @property
    def T(self) -> LargeNpy:
        return replace(self, shape=self.shape[::-1], transposed=not self.transposed)

    @functools.cached_property
    def digest(self) -> str:
        return digest(file_digest(self.path), self.transposed, self.variable)

    def __getitem__(self, index: tuple[slice, IntArray]) -> FloatArray:
        raw = self.raw or RawArray.from_npy(self.path)
        trials = np.arange(self.shape[0])
        if self.transposed:
            return as_responses(raw.take([index[1], trials]).T, self.path)
        return as_responses(raw.take([trials, index[1]]), self.path)


@dataclass(frozen=True)
class ReorderedNpy:
    """Some trials and units of a large file, in any order."""

    file: LargeNpy | ReorderedNpy
    rows: IntArray
    units: IntArray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), self.file.shape[1] if self.units is None else len(self.units)

    @property
    def T(self) -> ReorderedNpy:
        units = np.arange(self.shape[1]) if self.units is None else self.units
        return ReorderedNpy(self.file.T, units, self.rows)

    @property
    def digest(self) -> str:
        return digest(self.file.digest, self.rows, self.units)

    def __getitem__(self, index: tuple[slice, IntArray]) -> FloatArray:
        units = index[1] if self.units is None else self.units[index[1]]
        return self.file[:, units][self.rows]


type AnyArray = FloatArray | LargeNpy | ReorderedNpy
"""(n_rows, n_columns), in memory or on disk."""


def with_row_order(values: AnyArray, rows: IntArray) -> AnyArray:
    """These rows, without a copy if they are all of them in order."""
    if np.array_equal(rows, np.arange(values.shape[0])):
        return values
    return values[rows] if isinstance(values, np.ndarray) else ReorderedNpy(values, rows)


def with_order(values: AnyArray, rows: IntArray, columns: IntArray) -> AnyArray:
    """As `with_row_order`, for both axes."""
    if np.array_equal(columns, np.arange(values.shape[1])):
        return with_row_order(values, rows)
    if isinstance(values, np.ndarray):
        return values[np.ix_(rows, columns)]
    return ReorderedNpy(values, rows, columns)


def open_large(path: Path) -> LargeNpy | None:
    """A two-dimensional .npy that is better left on disk."""
    if path.suffix.lower() == ".npy" and is_large(path.stat().st_size):
        with contextlib.suppress(ValueError):
            stored = RawArray.from_npy(path)
            if len(stored.shape) == 2 and stored.dtype.kind in "fiub":
                return LargeNpy(path, stored.shape)
    return None
