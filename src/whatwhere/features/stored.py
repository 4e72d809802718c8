"""One layer's features, on disk."""

import contextlib
import math
from collections.abc import Generator, Iterator, Mapping, Sequence

import numpy as np

from whatwhere._storage.cache import Cache, Entry, EntryWriter
from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.parallel import spans

_CHUNK_VALUES = 1 << 22
_MAPPED_BYTES = 1 << 25


@contextlib.contextmanager
def layer_writer(cache: Cache, key: str, shape: Sequence[int]) -> Iterator[EntryWriter]:
    """For the float32 rows of an entry that `StoredLayer` will read."""
    with cache.create(key) as writer:
        writer.description["shape"] = list(shape)
        yield writer


class StoredLayer:
    """float32 (n_stimuli, *shape), read in pieces so that it need not fit in memory."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self.shape = tuple(entry.description["shape"])
        self.n_features = math.prod(self.shape[1:])
        self.n_bytes = entry.n_bytes

    def load(self) -> FloatArray:
        return self.rows(slice(0, self.shape[0]))

    def rows(self, part: slice) -> FloatArray:
        array = np.empty((part.stop - part.start, *self.shape[1:]), np.float32)
        self._entry.read_into(array, 4 * part.start * self.n_features)
        return array

    def as_array(self, budget: Budget) -> FloatArray:
        """A large layer is mapped, since copying it out takes as long as a small network does.

        Changes to it stay private. One too large for the budget is read-only.
        """
        if self.n_bytes < _MAPPED_BYTES:
            return self.load()
        if self.n_bytes < budget.room() // 2:
            return np.asarray(np.memmap(self._entry.file, np.float32, "c", shape=self.shape))
        return np.memmap(self._entry.file, np.float32, "r", shape=self.shape)

    def column_chunks(self, rows: IntArray, budget: Budget) -> Iterator[FloatArray]:
        """(len(rows), some features) in turn. Each chunk takes the place of the one before."""
        width = budget.how_many(
            4 * len(rows), min(self.n_features, max(8192, _CHUNK_VALUES // len(rows)))
        )
        buffer = np.empty(len(rows) * width, np.float32)
        for columns in spans(self.n_features, width):
            chunk = buffer[: len(rows) * (columns.stop - columns.start)].reshape(len(rows), -1)
            for target, row in zip(chunk, rows.tolist(), strict=True):
                self._entry.read_into(target, 4 * (row * self.n_features + columns.start))
            yield chunk


def cached_layers(
    cache: Cache, keys: Mapping[str, str]
) -> Generator[tuple[str, StoredLayer], None, list[str]]:
    """Yield each layer whose key the cache holds, and return the names of the others."""
    missing = []
    for name, key in keys.items():
        entry = cache.open(key)
        if entry:
            yield name, StoredLayer(entry)
        else:
            missing.append(name)
    return missing
