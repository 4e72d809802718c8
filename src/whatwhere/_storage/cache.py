"""The cache: files named by a digest of what made them, dropped oldest first past a size limit.

An entry is its data, a JSON description, the description's length, and a checksum of all three.
It takes its name only when whole. One that fails its checksum counts as absent.
"""

import contextlib
import json
import math
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import platformdirs
import safetensors.numpy
import xxhash

from whatwhere._storage.atomic import PART, part_beside, replace_file
from whatwhere._storage.memory import parse_size, require_disk

DEFAULT_LIMIT = "20GB"
_ENTRIES = "entries-1"
_LENGTH_BYTES = 8
_CHECKSUM_BYTES = 16
_ABANDONED_SECONDS = 24 * 3600
_RECOUNT_SECONDS = 10
_SMALL_BYTES = 10e6
_SMALL_OUTLIVE_SECONDS = 7 * 24 * 3600


def cache_folder() -> Path:
    return Path(os.environ.get("WHATWHERE_CACHE") or platformdirs.user_cache_dir("whatwhere"))


class Entry:
    """An open entry. It stays readable even if another command drops it from the cache."""

    def __init__(self, file: BinaryIO, n_bytes: int, description: dict[str, Any]) -> None:
        self.file = file
        self.n_bytes = n_bytes
        self.description = description
        self._lock = threading.Lock()
        # Not __del__: in a cycle, such as a traceback's, the file could be collected first, and warn.
        weakref.finalize(self, file.close)

    def read_into(self, array: np.ndarray, offset: int) -> None:
        """Fill a contiguous array. Unlike a memory map, this keeps no pages resident."""
        view = memoryview(array.reshape(-1).view(np.uint8).data)
        with self._lock:
            self.file.seek(offset)
            while view and (count := self.file.readinto(view)):  # type: ignore[attr-defined]
                view = view[count:]


class EntryWriter:
    def __init__(self, file: BinaryIO) -> None:
        self.description: dict[str, Any] = {}
        self.entry: Entry
        self._file = file
        self._checksum = xxhash.xxh3_128()

    def write(self, data: np.ndarray | bytes) -> None:
        raw = data if isinstance(data, bytes) else data.ravel().view(np.uint8).data
        self._checksum.update(raw)
        self._file.write(raw)

    def finish(self) -> int:
        n_bytes = self._file.tell()
        text = json.dumps(self.description).encode()
        self.write(text + len(text).to_bytes(_LENGTH_BYTES, "little"))
        self._file.write(self._checksum.digest())
        return n_bytes


class Cache:
    """The entries under `root`; by default in the user's cache folder."""

    def __init__(self, root: Path | None = None) -> None:
        self.folder = (root or cache_folder()) / _ENTRIES
        self.limit = parse_size(os.environ.get("WHATWHERE_CACHE_LIMIT") or DEFAULT_LIMIT)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._held = 0
        """The bytes that were last counted, with those that were written through this since."""
        self._counted_at: float | None = None

    def __contains__(self, key: str) -> bool:
        return (self.folder / key).exists()

    def open(self, key: str) -> Entry | None:
        try:
            file = (self.folder / key).open("rb", buffering=0)
        except FileNotFoundError:
            return None
        end = os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES
        checksum = xxhash.xxh3_128()
        buffer = memoryview(bytearray(1 << 18))
        while file.tell() < end and (count := file.readinto(buffer[: end - file.tell()])):
            checksum.update(buffer[:count])
        if file.read() != checksum.digest():
            file.close()
            return None
        file.seek(end - _LENGTH_BYTES)
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        n_bytes = file.seek(end - _LENGTH_BYTES - length)
        with contextlib.suppress(OSError):
            (self.folder / key).touch()
        return Entry(file, n_bytes, json.loads(file.read(length)))

    @contextlib.contextmanager
    def create(self, key: str) -> Iterator[EntryWriter]:
        """Yield a writer. Once the block has ended, its `entry` is open for reading."""
        path = self.folder / key
        part = part_beside(path)
        try:
            with part.open("wb") as file:
                writer = EntryWriter(file)
                yield writer
                n_bytes = writer.finish()
            writer.entry = self._publish(part, key, n_bytes, writer.description)
        finally:
            part.unlink(missing_ok=True)

    def _publish(self, part: Path, key: str, n_bytes: int, description: dict[str, Any]) -> Entry:
        self._held += part.stat().st_size
        path = self.folder / key
        try:
            part.replace(path)
        except PermissionError:
            # Windows will not replace an open entry. One of the same key holds the same data.
            existing = self.open(key)
            if existing:
                return existing
            replace_file(part, path)
        return Entry(path.open("rb", buffering=0), n_bytes, description)

    def arrays(
        self, key: str, make: Callable[[], Mapping[str, np.ndarray]]
    ) -> dict[str, np.ndarray]:
        """The named arrays stored under `key`, made and stored first if need be."""
        return self.load(key) or self.store(key, make())

    def load(self, key: str) -> dict[str, np.ndarray] | None:
        entry = self.open(key)
        if entry is None:
            return None
        entry.file.seek(0)
        return safetensors.numpy.load(entry.file.read(entry.n_bytes))

    def store(self, key: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        arrays = {name: np.array(array, order="C", copy=None) for name, array in arrays.items()}
        with self.create(key) as writer:
            writer.write(safetensors.numpy.save(arrays))
        self.trim()
        return arrays

    def room(self) -> int:
        """The most that could be held at once, by the limit and by the disk."""
        if not self._has_recent_count():
            self._count_and_trim(math.inf)
        return min(self.limit, int(0.9 * (self._held + shutil.disk_usage(self.folder).free)))

    def require(self, n_bytes: int, purpose: str) -> None:
        """Refuse what would not fit on the disk even with the cache emptied."""
        require_disk(self.folder, n_bytes, purpose, sum(size for _, size, _ in self._entries()))

    def reserve(self, n_bytes: int, purpose: str) -> None:
        """Drop old entries until `n_bytes` more will fit."""
        self.trim(self.room() - n_bytes)
        require_disk(self.folder, n_bytes, purpose)

    def trim(self, limit: int | None = None) -> None:
        limit = self.limit if limit is None else limit
        if not self._has_recent_count() or self._held > limit:
            self._count_and_trim(limit)

    def _has_recent_count(self) -> bool:
        """Counting reads the whole folder, and a sweep would do it several times for each model."""
        counted_at = self._counted_at
        return counted_at is not None and time.monotonic() - counted_at < _RECOUNT_SECONDS

    def _count_and_trim(self, limit: float) -> None:
        entries = sorted(self._entries(), key=_eviction_order)
        held = sum(size for _, size, _ in entries)
        for used, size, path in entries:
            abandoned = time.time() - used > _ABANDONED_SECONDS
            if abandoned if path.suffix == PART else held > limit:
                with contextlib.suppress(OSError):
                    path.unlink()
                    held -= size
        self._held = held
        self._counted_at = time.monotonic()

    def _entries(self) -> Iterator[tuple[float, int, Path]]:
        for item in os.scandir(self.folder):
            with contextlib.suppress(FileNotFoundError):
                status = item.stat()
                yield status.st_mtime, status.st_size, Path(item.path)


def _eviction_order(entry: tuple[float, int, Path]) -> float:
    """Small entries go later, or a long sweep's features would push out its own scores."""
    used, size, _ = entry
    return used + (_SMALL_OUTLIVE_SECONDS if size < _SMALL_BYTES else 0)


def open_cache(cache: bool | Cache) -> Cache:
    """What the `cache` option of a public call stands for. The call passes it down.

    Features too large for memory need a disk even under False, which gives a temporary folder.
    """
    if isinstance(cache, Cache):
        return cache
    if cache:
        return Cache()
    root = Path(tempfile.mkdtemp(prefix="whatwhere-"))
    temporary = Cache(root)
    weakref.finalize(temporary, shutil.rmtree, root, ignore_errors=True)
    return temporary
