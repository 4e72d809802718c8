"""Choosing the array, and its labels, among the variables of a NumPy, MATLAB or HDF5 file."""

import contextlib
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from whatwhere._io import tables
from whatwhere._io.labelled_arrays import as_texts
from whatwhere._io.labels import REPEAT_NAMES, TIMING_NAMES, Labels, label_name
from whatwhere._io.large_arrays import is_large
from whatwhere._io.raw_arrays import RawArray, UnreadArray
from whatwhere._io.variables import ATTRIBUTE, Variables, dense, read_variables
from whatwhere._storage.cache import Cache
from whatwhere._utils.errors import InputError, first_line, some

BINARY_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5")
SUFFIXES = (*BINARY_SUFFIXES, *tables.SUFFIXES)
_VECTOR_MEANINGS = ("stimulus", "trial", "unit", "subject", "session", "area", "time", "other")
_POSITION = re.compile(r"(?<=[({])\d+(?=[)}])")


@dataclass(frozen=True)
class ArrayFile:
    """The variables of a file, with a struct's fields named as in MATLAB: data.responses."""

    path: Path
    variables: dict[str, Any]
    meanings: dict[str, str] = field(default_factory=dict)
    """What the user said that some vectors hold, by their names."""

    @property
    def arrays(self) -> dict[str, Any]:
        """The variables that are numbers, or that cannot be read and so may be."""
        return {
            name: value
            for name, value in self.variables.items()
            if ATTRIBUTE not in name and (value is None or value.dtype.kind in "fiub")
        }

    def candidates(self, wanted: Sequence[str], ids: frozenset[str]) -> list[str]:
        """The arrays that are `wanted`, or else those that could be the data.

        A wanted struct or group stands for what it holds. Vectors named in `ids` are no data.
        """
        arrays = self.arrays
        if wanted and self.path.suffix.lower() != ".npy":
            paths = [_dotted(name) for name in wanted]
            names = [name for name in arrays if _dotted(name) in paths]
            names = names or [name for name in arrays if _is_within(name, paths, at_end=True)]
            if names:
                return names
            arrays = {name: value for name, value in arrays.items() if _is_within(name, paths)}
        names = [name for name, value in arrays.items() if _n_long_axes(value) > 1]
        return names or [
            name
            for name, value in arrays.items()
            if _n_long_axes(value) and self.meaning(name) not in {*ids, "other"}
        ]

    def choose(self, wanted: Sequence[str], ids: frozenset[str]) -> str:
        """The name of the only one of the `candidates`."""
        names = self.candidates(wanted, ids)
        if len(names) == 1 and self.variables[names[0]] is not None:
            return names[0]
        arrays = self.arrays
        found = describe({name: arrays[name] for name in names or arrays})
        readable = [name for name in names or arrays if arrays[name] is not None]
        if not readable:
            raise InputError(f"{self.path} holds no array of numbers; found {found or 'none'}.")
        cause = f"has no one array named {some(wanted)}" if wanted else "has no one array to read"
        raise InputError(
            f"{self.path} {cause}: it holds {found}. Say which, as in --variable '{readable[0]}' "
            f"(in Python, variable='{readable[0]}')."
        )

    def array(self, name: str, cache: Cache | None = None) -> np.ndarray | RawArray:
        """A variable's numbers as they are stored. Given a cache, a large array stays on disk."""
        value = self.variables[name]
        if sparse.issparse(value):
            value = dense(self.path, value)
        if not isinstance(value, UnreadArray):
            return np.asarray(value)
        with _reading(self.path):
            return value.on_disk(name, cache) if cache and is_large(value.nbytes) else value.read()

    def labels(self, n: int, ids: frozenset[str], beside: str) -> Labels:
        """The vectors of length `n` that are text, or are named in `ids`.

        Of several with one name, the one in the same struct as the variable `beside` is kept.
        """
        found = {}
        for name, vector in self._vectors(n, beside):
            meaning = self.meaning(name)
            if meaning in ids or (vector.dtype.kind in "USO" and meaning != "other"):
                found[meaning] = [text.strip() for text in as_texts(vector)]
        return found

    def unknown_numbers(self, n: int, ids: frozenset[str], beside: str) -> Labels:
        """The vectors of `n` whole numbers whose names do not say what they are."""
        known = {*ids, *REPEAT_NAMES, *TIMING_NAMES, "other"}
        return {
            last_part(name): as_texts(vector)
            for name, vector in self._vectors(n, beside)
            if self.meaning(name) not in known and _are_whole_numbers(vector)
        }

    def _vectors(self, n: int, beside: str) -> Variables:
        """Those of length `n`: first the others, then those next to the variable `beside`."""
        group = beside.removesuffix(last_part(beside))

        def is_near(name: str) -> bool:
            return name.removesuffix(last_part(name)) in (group, beside + ATTRIBUTE)

        for name in sorted(self.variables, key=is_near):
            value = self.variables[name]
            is_vector = isinstance(value, np.ndarray) and _n_long_axes(value) <= 1
            if name != beside and is_vector and value.size == n:
                yield name, value.ravel()

    def meaning(self, name: str) -> str:
        """What the user said that a vector holds, or else its name."""
        stated = self.meanings.get(name) or self.meanings.get(last_part(name))
        return stated or label_name(last_part(name))


def parse_vectors(statements: Sequence[str] | None) -> dict[str, str]:
    """From the option `vector`, such as ["cond=stimulus"], to what each named vector holds."""
    meanings = {}
    for statement in statements or ():
        name, _, meaning = str(statement).rpartition("=")
        if not name or meaning.strip() not in _VECTOR_MEANINGS:
            raise InputError(
                f"The vector '{statement}' must be written NAME=MEANING, as in cond=stimulus. The "
                f"meanings are {some(_VECTOR_MEANINGS, 8)}."
            )
        meanings[name.strip()] = meaning.strip()
    return meanings


def _are_whole_numbers(vector: np.ndarray) -> bool:
    if vector.dtype.kind == "f":
        return bool(np.isfinite(vector).all() and (vector % 1 == 0).all())
    return vector.dtype.kind in "iu"


def last_part(name: str) -> str:
    return re.split(rf"[./{ATTRIBUTE}]", name)[-1]


def _n_long_axes(value: Any) -> int:
    """What cannot be read may be a matrix, so it is not passed over."""
    return 2 if value is None else sum(length > 1 for length in value.shape)


def _dotted(name: str) -> str:
    return name.strip("/").replace("/", ".")


def _is_within(name: str, parts: Sequence[str], *, at_end: bool = False) -> bool:
    """Whether data.session(2).rates has one of `parts`, such as session(2) or session, in its name."""
    after = "$" if at_end else r"[.({]"
    return any(re.search(rf"(^|\.){re.escape(part)}{after}", _dotted(name)) for part in parts)


def family(name: str) -> str:
    """What the elements of a struct array or a cell array have in common: RDMs(:).RDM."""
    return _POSITION.sub(":", name)


def describe(arrays: Mapping[str, Any]) -> str:
    """Variables and their shapes, for a message. The many of a struct or cell array are one."""
    families = defaultdict(list)
    for name in arrays:
        families[family(name)].append(name)
    texts = []
    for shared, names in families.items():
        value = arrays[names[0]]
        shape = "(an object that cannot be read)" if value is None else str(value.shape)
        if len(names) > 3:
            texts.append(f"{shared} ({len(names):,} arrays, the first {shape})")
        else:
            texts += [f"{name} {getattr(arrays[name], 'shape', shape)}" for name in names]
    return some(texts, 12)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read as an array of numbers ({first_line(error)})."
        ) from error


def read_array_file(path: Path, vectors: Sequence[str] | None = None) -> ArrayFile:
    """Every variable of a file, the large ones still unread. `parse_vectors` describes `vectors`."""
    meanings = parse_vectors(vectors)
    with _reading(path):
        return ArrayFile(path, dict(read_variables(path)), meanings)
