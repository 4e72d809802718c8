"""A subject's maps, from any number of files, as responses."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from whatwhere._io.labelled_arrays import as_responses
from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.parallel import spans, thread_map
from whatwhere.datasets import trial_store
from whatwhere.datasets.readers.imaging.files import MapFile, Places, stem
from whatwhere.datasets.readers.imaging.grids import surface_grid
from whatwhere.datasets.trial_store import Shelf, StoredResponses

_FILES_AT_ONCE = 32


class MapSeries:
    """Files one after another. With GIFTI, the hemispheres' series lie side by side."""

    def __init__(self, files: Sequence[MapFile]) -> None:
        by_structure: dict[str | None, list[MapFile]] = defaultdict(list)
        for file in files:
            by_structure[file.structure].append(file)
        if len(by_structure) > 1 and not all(by_structure):
            raise InputError(
                f"{some(group[0].name for group in by_structure.values())} are not all of one "
                "format, or not all say which hemisphere they are of; begin the names of GIFTI "
                "files with lh. or rh."
            )
        structures = sorted(by_structure, key=str)
        self._sides = [by_structure[structure] for structure in structures]
        self.files = self._sides[0]
        """Those of the first hemisphere."""
        for side in self._sides:
            _require_one_grid(side)
            _require_pairs(self.files, side)
        self.grid = self.files[0].grid
        if len(self._sides) > 1:
            counts = [side[0].grid.size for side in self._sides]
            self.grid = surface_grid(list(map(str, structures)), counts)
        self.n_maps = sum(file.n_maps for file in self.files)
        self.name = files[0].name if len(files) == 1 else f"{files[0].name} to {files[-1].name}"
        self._all_files = files
        self._dtype = np.result_type(*{file.dtype for file in files})

    def responses(
        self, places: IntArray, cache: Cache, subject: str, *, zero_is_empty: bool
    ) -> tuple[FloatArray | StoredResponses, IntArray]:
        """(n_maps, n_units), and the units' places: those of `places` where any map has a value."""
        shelf = None
        if all(file.path for file in self._all_files):
            stamps = [file_stamp(file.path) for file in self._all_files if file.path]
            shelf = Shelf(cache, digest("maps", stamps, places), f"Preparing {subject}")
        shape = (self.n_maps, len(places))
        responses = trial_store.collect_responses(self._batches(places), shape, self._dtype, shelf)

        def is_empty(values: FloatArray) -> np.ndarray:
            return np.isnan(values) | (values == 0) if zero_is_empty else np.isnan(values)

        # Only what is empty in the first map can be so in all, which spares a pass over the rest.
        is_kept = ~is_empty(next(self._maps(places)))
        suspects = np.flatnonzero(~is_kept)
        for part in spans(len(suspects), trial_store.trials_at_once(self.n_maps, self._dtype)):
            is_kept[suspects[part]] = ~is_empty(responses[:, suspects[part]]).all(axis=0)
        return trial_store.with_units(responses, np.flatnonzero(is_kept)), places[is_kept]

    def brain(self) -> np.ndarray:
        """In the grid's shape, where the first map has a value."""
        values = next(self._maps(np.arange(self.grid.size)))
        return (np.isfinite(values) & (values != 0)).reshape(self.grid.shape)

    def _maps(self, places: IntArray) -> Iterator[FloatArray]:
        if len(self._sides) == 1:
            return _read_in_turn(self.files, Places.of(places, self.grid.shape))
        row, vertex = np.divmod(places, self.grid.shape[1])
        sides = [
            _read_in_turn(files, Places.of(vertex[row == number], files[0].grid.shape))
            for number, files in enumerate(self._sides)
        ]
        return map(np.concatenate, zip(*sides, strict=True))

    def _batches(self, places: IntArray) -> Iterator[FloatArray]:
        size = trial_store.trials_at_once(len(places), self._dtype)
        for maps in itertools.batched(self._maps(places), size, strict=False):
            yield as_responses(np.array(maps, self._dtype), self.name)


def _read_in_turn(files: Sequence[MapFile], places: Places) -> Iterator[FloatArray]:
    """Files of one map each are read on several threads, and longer ones a map at a time."""
    for group in itertools.batched(files, _FILES_AT_ONCE, strict=False):
        if all(file.n_maps == 1 for file in group):
            readings: Sequence[Iterator[FloatArray] | list[FloatArray]] = thread_map(
                lambda file: list(file.read(places)), group
            )
        else:
            readings = [file.read(places) for file in group]
        yield from itertools.chain.from_iterable(readings)


def _require_one_grid(files: Sequence[MapFile]) -> None:
    first = files[0]
    for file in files:
        if not first.grid.coincides(file.grid):
            raise InputError(
                f"{file.name} ({file.grid.describe()}) and {first.name} ({first.grid.describe()}) "
                "differ in shape or position; resample all of a subject's maps to one grid, or "
                "give only the one file."
            )


def _require_pairs(files: Sequence[MapFile], twins: Sequence[MapFile]) -> None:
    """A file that one hemisphere lacks would shift all its later trials."""
    for pair in itertools.zip_longest(files, twins):
        contents = [file and (stem(file.name), file.n_maps) for file in pair]
        if contents[0] != contents[1]:
            found = " and ".join(f"{file.name} ({file.n_maps:,} maps)" for file in pair if file)
            raise InputError(
                f"The hemispheres' files do not pair up at {found}. Each needs a twin whose name "
                "differs only in the hemisphere, with as many maps."
            )
