"""Long arrays that stay on disk and are read a stretch at a time: spike times, and traces."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from whatwhere._io.raw_arrays import cached_pieces, file_version
from whatwhere._storage.cache import Cache, Entry
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, first_line

SMALL_BYTES = 1 << 25
"""An array up to this size is simply kept in memory."""
BLOCK_VALUES = 1 << 23
"""How many values a reader converts at a time."""


@dataclass(frozen=True)
class _UserFile:
    """It is opened for each read, so that the user can still move or replace it."""

    path: Path
    version: tuple[int, int] | None
    chunk_starts: Sequence[int]
    """The byte at which each of the array's consecutive chunks lies."""
    chunk_bytes: int

    def read_into(self, array: np.ndarray, offset: int) -> None:
        if file_version(self.path) != self.version:
            raise InputError(f"{self.path} has changed since it was opened; load it again.")
        unfilled = array.reshape(-1).view(np.uint8)
        with self.path.open("rb") as file:
            while len(unfilled):
                chunk, inside = divmod(offset, self.chunk_bytes)
                piece = unfilled[: self.chunk_bytes - inside]
                file.seek(self.chunk_starts[chunk] + inside)
                if file.readinto(piece.data) < len(piece):
                    raise InputError(f"{self.path} is cut off; copy it again.")
                unfilled = unfilled[len(piece) :]
                offset += len(piece)


@dataclass(frozen=True)
class StoredRows:
    """Read as ``rows[first:stop]``. Unlike a memory map, it keeps no pages resident."""

    file: Entry | _UserFile
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def in_file(cls, path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> Self:
        """An array that lies in a file as it would in memory, from byte `offset` on."""
        n_bytes = math.prod(shape) * dtype.itemsize
        return cls(
            _UserFile(path.absolute(), file_version(path), [offset], n_bytes), 0, shape, dtype
        )

    @classmethod
    def in_hdf5(cls, stored: Any) -> Self | None:
        """A one-dimensional h5py dataset, if it can be read in place: not if it is compressed."""
        path = Path(stored.file.filename).absolute()
        if stored.chunks is None:
            offset = stored.id.get_offset()
            return offset and cls.in_file(path, offset, stored.shape, stored.dtype)
        if stored.id.get_create_plist().get_nfilters() or stored.file.userblock_size:
            return None
        chunks: list[Any] = []
        stored.id.chunk_iter(chunks.append)
        if len(chunks) < math.ceil(len(stored) / stored.chunks[0]):
            return None
        chunks.sort(key=lambda chunk: chunk.chunk_offset)
        starts = [chunk.byte_offset for chunk in chunks]
        file = _UserFile(path, file_version(path), starts, stored.chunks[0] * stored.dtype.itemsize)
        return cls(file, 0, stored.shape, stored.dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> FloatArray:
        first, stop, _ = rows.indices(len(self))
        return self.gather(np.array([[first, max(first, stop)]]))

    def gather(self, ranges: IntArray) -> FloatArray:
        """The rows of (n_ranges, 2) firsts and stops, one range after another."""
        values = np.empty((np.diff(ranges).sum(), *self.shape[1:]), self.dtype)
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        n_filled = 0
        for first, stop in ranges.tolist():
            rows = values[n_filled : n_filled + stop - first]
            self.file.read_into(rows, self.offset + first * row_bytes)
            n_filled += len(rows)
        return values


def map_npy(path: Path) -> np.ndarray:
    """A .npy file of numbers, without reading it. A pickle is refused."""
    try:
        values = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"{path} is not a whole array of numbers ({first_line(error)})."
        ) from error
    if values.dtype.kind not in "fiub":
        raise InputError(f"{path} must hold numbers, not {values.dtype}.")
    return np.asarray(values)


def store_rows(
    blocks: Callable[[], Iterable[np.ndarray]],
    shape: tuple[int, ...],
    dtype: type[np.floating],
    cache: Cache,
    key: str,
) -> FloatArray | StoredRows:
    """Join consecutive blocks of rows: in memory if they are small, or else once, in the cache."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if n_bytes <= SMALL_BYTES:
        return np.concatenate([np.empty((0, *shape[1:])), *blocks()], dtype=dtype)

    def pieces() -> Iterator[np.ndarray]:
        return (np.ascontiguousarray(block, dtype) for block in blocks())

    entry = cached_pieces(cache, key, pieces, n_bytes, "Unpacking the recording")
    return StoredRows(entry, 0, shape, np.dtype(dtype))
