"""Choosing the array, and its labels, among the variables of a NumPy, MATLAB or HDF5 file."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from whatwhere._io import tables
from whatwhere._io.labelled_arrays import as_responses, as_texts
from whatwhere._io.labels import REPEAT_NAMES, TIMING_NAMES, Labels, label_name
from whatwhere._io.variables import ATTRIBUTE, Variables, read_variables
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError, first_line, some

BINARY_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5")
SUFFIXES = (*BINARY_SUFFIXES, *tables.SUFFIXES)
_VECTOR_MEANINGS = ("stimulus", "trial", "unit", "other")


@dataclass(frozen=True)
class ArrayFile:
    """The variables of a file, with a struct's fields named as in MATLAB: data.responses."""

    path: Path
    variables: dict[str, Any]
    meanings: dict[str, str] = field(default_factory=dict)
    """What the user said that some vectors hold, by their names."""

    def choose(self, wanted: Sequence[str], ids: frozenset[str]) -> tuple[str, FloatArray]:
        """The variable that is `wanted`, or else the only array; vectors named in `ids` are none."""
        numeric = {
            name: value
            for name, value in self.variables.items()
            if ATTRIBUTE not in name and (value is None or value.dtype.kind in "fiub")
        }
        if wanted and self.path.suffix.lower() != ".npy":
            names = [name for name in numeric if name in wanted]
            names = names or [name for name in numeric if _last_part(name) in wanted]
        else:
            names = [name for name, value in numeric.items() if _n_long_axes(value) > 1]
            names = names or [
                name
                for name, value in numeric.items()
                if _n_long_axes(value) and self._meaning(name) not in {*ids, "other"}
            ]
        if len(names) == 1 and numeric[names[0]] is not None:
            return names[0], as_responses(numeric[names[0]], self.path)
        found = some((_shown(name, numeric[name]) for name in names or numeric), 12)
        readable = [name for name in names or numeric if numeric[name] is not None]
        if not readable:
            raise InputError(f"{self.path} holds no array of numbers; found {found or 'none'}.")
        cause = f"has no one array named {some(wanted)}" if wanted else "has no one array to read"
        raise InputError(
            f"{self.path} {cause}: it holds {found}. Say which, as in --variable '{readable[0]}' "
            f"(in Python, variable='{readable[0]}')."
        )

    def labels(self, n: int, ids: frozenset[str], beside: str) -> Labels:
        """The vectors of length `n` that are text, or are named in `ids`.

        Of several with one name, the one in the same struct as the variable `beside` is kept.
        """
        found = {}
        for name, vector in self._vectors(n, beside):
            meaning = self._meaning(name)
            if meaning in ids or (vector.dtype.kind in "USO" and meaning != "other"):
                found[meaning] = [text.strip() for text in as_texts(vector)]
        return found

    def unknown_numbers(self, n: int, ids: frozenset[str], beside: str) -> Labels:
        """The vectors of `n` whole numbers whose names do not say what they are."""
        known = {*ids, *REPEAT_NAMES, *TIMING_NAMES, "other"}
        return {
            _last_part(name): as_texts(vector)
            for name, vector in self._vectors(n, beside)
            if self._meaning(name) not in known and _are_whole_numbers(vector)
        }

    def _vectors(self, n: int, beside: str) -> Variables:
        """Those of length `n`: first the others, then those next to the variable `beside`."""
        group = beside.removesuffix(_last_part(beside))

        def is_near(name: str) -> bool:
            return name.removesuffix(_last_part(name)) in (group, beside + ATTRIBUTE)

        for name in sorted(self.variables, key=is_near):
            value = self.variables[name]
            is_vector = isinstance(value, np.ndarray) and _n_long_axes(value) <= 1
            if name != beside and is_vector and value.size == n:
                yield name, value.ravel()

    def _meaning(self, name: str) -> str:
        stated = self.meanings.get(name) or self.meanings.get(_last_part(name))
        return stated or label_name(_last_part(name))


def parse_vectors(statements: Sequence[str] | None) -> dict[str, str]:
    """From the option `vector`, such as ["cond=stimulus"], to what each named vector holds."""
    meanings = {}
    for statement in statements or ():
        name, _, meaning = str(statement).rpartition("=")
        if not name or meaning.strip() not in _VECTOR_MEANINGS:
            raise InputError(
                f"The vector '{statement}' must be written NAME=MEANING, as in cond=stimulus. The "
                f"meanings are {some(_VECTOR_MEANINGS)}."
            )
        meanings[name.strip()] = meaning.strip()
    return meanings


def _are_whole_numbers(vector: np.ndarray) -> bool:
    if vector.dtype.kind == "f":
        return bool(np.isfinite(vector).all() and (vector % 1 == 0).all())
    return vector.dtype.kind in "iu"


def _last_part(name: str) -> str:
    return re.split(rf"[./{ATTRIBUTE}]", name)[-1]


def _n_long_axes(value: Any) -> int:
    """What cannot be read may be a matrix, so it is not passed over."""
    return 2 if value is None else sum(length > 1 for length in value.shape)


def _shown(name: str, value: Any) -> str:
    return f"{name} (an object that cannot be read)" if value is None else f"{name} {value.shape}"


def read_array_file(path: Path, vectors: Sequence[str] | None = None) -> ArrayFile:
    """Every variable of a file. `parse_vectors` describes `vectors`."""
    meanings = parse_vectors(vectors)
    try:
        return ArrayFile(path, dict(read_variables(path)), meanings)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read as an array of numbers ({first_line(error)})."
        ) from error
