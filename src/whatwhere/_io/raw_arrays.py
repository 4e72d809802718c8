"""Arrays that stay on disk: in their own file if it holds them plainly, or else copied to the cache."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from whatwhere._storage.cache import Cache, Entry
from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils.arrays import IntArray
from whatwhere._utils.errors import InputError

PIECE_BYTES = 1 << 25
"""How much of a file is held at once."""

type ReadInto = Callable[[np.ndarray, int], None]


def file_version(path: Path) -> tuple[int, int] | None:
    """Its size and time of change; None if it is gone."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class RawArray:
    """Numbers that lie one after another, from `offset` in a file or in an entry of the cache."""

    source: Path | Entry
    shape: tuple[int, ...]
    dtype: np.dtype
    is_fortran: bool = False
    offset: int = 0
    _version: tuple[int, int] | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        if isinstance(self.source, Path):
            object.__setattr__(self, "source", self.source.absolute())
            object.__setattr__(self, "_version", file_version(self.source))

    @classmethod
    def from_npy(cls, path: Path) -> RawArray:
        stored = np.load(path, mmap_mode="r")
        return cls(path, stored.shape, stored.dtype, not stored.flags.c_contiguous, stored.offset)

    @contextlib.contextmanager
    def _reader(self) -> Iterator[ReadInto]:
        """Not a memory map, which would keep every page that it touched, and is slower."""
        if isinstance(self.source, Entry):
            yield self.source.read_into
            return
        if file_version(self.source) != self._version:
            raise InputError(f"{self.source} has changed since it was opened; load it again.")
        with self.source.open("rb") as file:

            def read_into(array: np.ndarray, offset: int) -> None:
                file.seek(offset)
                if file.readinto(array.data) != array.nbytes:
                    raise InputError(f"{self.source} is cut off; copy it again.")

            yield read_into

    def take(self, indices: Sequence[IntArray]) -> np.ndarray:
        """As ``array[np.ix_(*indices)]``, for two axes or more."""
        shape = self.shape[::-1] if self.is_fortran else self.shape
        indices = indices[::-1] if self.is_fortran else indices
        strides = [math.prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape))]
        # One block is read for each position on the outer axes.
        n_outer = min(1 + sum(stride > PIECE_BYTES for stride in strides), len(shape) - 1)
        outer = zip(np.ix_(*indices[:n_outer]), strides, strict=False)
        first = int(indices[n_outer].min())
        starts = np.ravel(sum(index.astype(np.int64) * stride for index, stride in outer))
        starts += self.offset + first * strides[n_outer]

        inner = [indices[n_outer] - first, *indices[n_outer + 1 :]]
        block = np.empty((inner[0].max() + 1, *shape[n_outer + 1 :]), self.dtype)
        is_whole_block = all(map(np.array_equal, inner, map(np.arange, block.shape), strict=True))
        picks = np.ix_(*inner)
        values = np.empty((len(starts), *map(len, inner)), self.dtype)
        with self._reader() as read_into:
            for part, start in zip(values, starts.tolist(), strict=True):
                read_into(part if is_whole_block else block, start)
                if not is_whole_block:
                    part[:] = block[picks]
        values = values.reshape([len(index) for index in indices])
        return values.T if self.is_fortran else values

    def __getitem__(self, rows: slice) -> np.ndarray:
        indices = [np.arange(length) for length in self.shape]
        return self.take([indices[0][rows], *indices[1:]])

    def __len__(self) -> int:
        return self.shape[0]


@dataclass(frozen=True)
class UnreadArray:
    """A file's variable of which only the size is known so far."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    is_fortran: bool
    pieces: Callable[[], Iterator[bytes]]
    """Unpacks the numbers, in their stored order."""
    offset: int | None = None
    """Where they start in the file, if it holds them plainly."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def T(self) -> UnreadArray:
        return replace(self, shape=self.shape[::-1], is_fortran=not self.is_fortran)

    def read(self) -> np.ndarray:
        content = bytearray()
        for piece in self.pieces():
            content += piece
        values = np.frombuffer(content, self.dtype)
        return values.reshape(self.shape, order="F" if self.is_fortran else "C")

    def on_disk(self, name: str, cache: Cache) -> RawArray:
        """Packed numbers are unpacked once into the cache, under the variable's `name`."""
        if self.offset is not None:
            return RawArray(self.path, self.shape, self.dtype, self.is_fortran, self.offset)
        key = digest("unpacked variable", file_stamp(self.path), name, self.is_fortran)
        entry = cached_pieces(cache, key, self.pieces, self.nbytes, f"Unpacking {self.path.name}")
        return RawArray(entry, self.shape, self.dtype, self.is_fortran)


def cached_pieces(
    cache: Cache,
    key: str,
    pieces: Callable[[], Iterator[bytes | np.ndarray]],
    n_bytes: int,
    purpose: str,
) -> Entry:
    """The entry `key`, which is first written piece by piece if it is not there."""
    entry = cache.open(key)
    if entry:
        return entry
    cache.reserve(n_bytes, purpose)
    with cache.create(key) as writer:
        n_written = 0
        for piece in pieces():
            writer.write(piece)
            n_written += memoryview(piece).nbytes
        if n_written != n_bytes:
            raise EOFError("it ends too early")
    return writer.entry
