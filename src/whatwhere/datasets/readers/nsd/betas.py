"""NSD's single-trial betas: z-scored within each scan session, and cached by voxel."""

import contextlib
import functools
import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import h5py
import nibabel
import numpy as np

from whatwhere._io.reading import reading
from whatwhere._storage.cache import Cache, Entry
from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.parallel import spans, thread_map
from whatwhere._utils.progress import progress_bar

_SLAB_BYTES = 1 << 26
_ROWS_AT_ONCE, _SESSIONS_AT_ONCE = 4096, 4


@contextlib.contextmanager
def open_image(path: Path) -> Iterator[Any]:
    """A NIfTI or MGH file, kept open so that a compressed one is read in a single pass."""
    kind = nibabel.MGHImage if path.suffix in (".mgh", ".mgz") else nibabel.Nifti1Image
    with (
        reading(path, nibabel.filebasedimages.ImageFileError),
        nibabel.openers.ImageOpener(str(path)) as file,
    ):
        yield kind.from_file_map(kind.make_file_map({"image": cast(io.IOBase, file)}), mmap=False)


def session_shape(path: Path) -> tuple[int, ...]:
    """(X, Y, Z, n_trials), whichever way the file has it."""
    if path.suffix == ".hdf5":
        with reading(path), h5py.File(path) as file:
            return tuple(file["betas"].shape[::-1])
    with open_image(path) as image:
        return tuple(map(int, image.shape))


def _read(path: Path, places: IntArray) -> FloatArray:
    """(n_places, n_trials), a slab at a time. The betas' scale is left, as z-scores remove it."""
    *grid, n_trials = session_shape(path)
    x, y, z = np.unravel_index(places, grid)
    betas = np.empty((len(places), n_trials), np.float32)
    if path.suffix == ".hdf5":
        # Each voxel is a chunk of its own, so reading by trial would go through the whole file.
        with reading(path), h5py.File(path) as file:
            for level in np.unique(z):
                own = z == level
                box = [slice(axis[own].min(), axis[own].max() + 1) for axis in (y, x)]
                betas[own] = file["betas"][:, level, *box][
                    :, y[own] - box[0].start, x[own] - box[1].start
                ].T
        return betas
    with open_image(path) as image:
        for trials in spans(n_trials, _SLAB_BYTES // (8 * math.prod(grid))):
            betas[:, trials] = image.dataobj[..., trials][x, y, z]
    return betas


def _z_scored(betas: FloatArray) -> FloatArray:
    """A voxel that is constant in a session was not recorded in it."""
    with np.errstate(invalid="ignore"):
        deviation = np.where(np.ptp(betas, axis=1) > 0, betas.std(axis=1), np.nan)
        return ((betas - betas.mean(axis=1, keepdims=True)) / deviation[:, None]).astype(np.float16)


class Betas:
    """(n_trials, n_units) responses.

    Parameters
    ----------
    sessions
        For each session its files: one volume, or the two hemispheres.
    places
        For each of those files, the units' indices in its flattened grid.
    """

    def __init__(
        self, sessions: Sequence[Sequence[Path]], places: Sequence[IntArray], n_trials: int
    ) -> None:
        self._sessions, self._places, self._n_trials = sessions, places, n_trials
        self.shape = (len(sessions) * n_trials, sum(map(len, places)))
        self._keys = [
            digest("betas-1", [file_stamp(path) for path in files], *places) for files in sessions
        ]
        self.digest = digest(self._keys)

    @functools.cached_property
    def _entries(self) -> list[Entry]:
        cache, label = Cache(), f"Preparing {self._sessions[0][0].parents[2].name}"
        entries = {key: cache.open(key) for key in self._keys}
        missing = [
            (key, files)
            for key, files in zip(self._keys, self._sessions, strict=True)
            if not entries[key]
        ]
        cache.reserve(2 * self.shape[1] * self._n_trials * len(missing), label)

        def prepare(session: tuple[str, Sequence[Path]]) -> None:
            key, files = session
            with cache.create(key) as writer:
                for path, places in zip(files, self._places, strict=True):
                    betas = _read(path, places)
                    for rows in spans(len(betas), _ROWS_AT_ONCE):
                        writer.write(_z_scored(betas[rows]))
            entries[key] = writer.entry

        with progress_bar(label, len(missing)) as progress:
            for part in spans(len(missing), _SESSIONS_AT_ONCE):
                progress.update(len(thread_map(prepare, missing[part])))
        return [entry for entry in entries.values() if entry]

    def __getitem__(self, index: tuple[slice, IntArray]) -> FloatArray:
        units = index[1]
        values = np.empty((len(units), len(self._entries), self._n_trials), np.float32)
        for block in np.unique(units // _ROWS_AT_ONCE):
            own = np.flatnonzero(units // _ROWS_AT_ONCE == block)
            first = int(units[own].min())
            rows = np.empty((units[own].max() + 1 - first, self._n_trials), np.float16)
            for session, entry in enumerate(self._entries):
                entry.read_into(rows, first * rows[0].nbytes)
                values[own, session] = rows[units[own] - first]
        return np.ascontiguousarray(values.reshape(len(units), -1).T)
