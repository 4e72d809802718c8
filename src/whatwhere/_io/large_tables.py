"""Large tables of responses, which are parsed once, piece by piece, into the cache."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from bs4 import UnicodeDammit

from whatwhere._io import sheets
from whatwhere._io.large_arrays import LargeNpy, is_large
from whatwhere._io.number_tables import Grid, as_grid, first_values
from whatwhere._io.raw_arrays import RawArray
from whatwhere._io.tables import ENCODINGS, TITLE_LINES, Layout, text_layout
from whatwhere._storage.cache import Cache, EntryWriter
from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils.errors import InputError, some

_BYTES_FOR_ENCODING = 1 << 20
_CHARACTERS_AT_ONCE = 1 << 21
_MEMORY_PER_CHARACTER = 8
"""About what a table takes while it is parsed."""


def is_large_table(path: Path) -> bool:
    """Whether it is better left on disk. A workbook can only be read whole."""
    is_text = path.suffix.lower() not in sheets.SUFFIXES
    return is_text and is_large(_MEMORY_PER_CHARACTER * path.stat().st_size)


def read_large_grid(path: Path, cache: Cache) -> Grid:
    """As `read_grid`, with the numbers on disk."""
    key = digest("parsed table", file_stamp(path))
    entry = cache.open(key)
    if entry is None:
        cache.reserve(path.stat().st_size, f"Reading {path.name}")
        with cache.create(key) as writer:
            writer.description = _write_numbers(path, writer)
        entry = writer.entry
    fields = dict(entry.description)
    fields["blank"] = np.array(fields["blank"])
    shape = (len(fields["side"]), len(fields["top"]))
    values = LargeNpy(path, shape, raw=RawArray(entry, shape, np.dtype(np.float64)))
    return Grid(path, values, **fields)


def _write_numbers(path: Path, writer: EntryWriter) -> dict[str, Any]:
    """Write a table's numbers piece by piece, and return the other fields of its `Grid`."""
    fields: dict[str, Any] = {}
    for layout in _pieces(path):
        piece = as_grid(layout)
        if not fields:
            fields = {"header": piece.header, "top": piece.top, "side": [], "blank": []}
            fields |= {"has_fractions": False, "last_column_is_empty": True}
            fields["more_labels"] = {name: [] for name in piece.more_labels}
        if piece.header != fields["header"]:
            odd = set(piece.header or ()) ^ set(fields["header"])
            raise InputError(f"{path} has text in only some rows of {some(odd)}; remove it.")
        # Every piece repeats the first row of numbers, and any blank rows above it.
        new = slice(int(piece.blank.argmin()) + 1 if layout.n_skipped else 0, None)
        writer.write(np.asarray(piece.values)[new])
        fields["side"] += piece.side[new]
        fields["blank"] += piece.blank[new].tolist()
        for name, texts in piece.more_labels.items():
            fields["more_labels"][name] += texts[new]
        fields["has_fractions"] |= piece.has_fractions
        fields["last_column_is_empty"] &= piece.last_column_is_empty
    if not fields:
        raise InputError(f"{path} has no row of numbers.")
    return fields


def _pieces(path: Path) -> Iterator[Layout]:
    """A file as many small tables. Each begins with the file's header and first row of numbers."""
    with path.open("rb") as file:
        # A character that is cut in two must not rule out UTF-8.
        sample = file.read(_BYTES_FOR_ENCODING).rstrip(bytes(range(128, 256)))
    encoding = UnicodeDammit(sample, user_encodings=ENCODINGS).original_encoding
    try:
        with path.open(encoding=encoding) as file:
            lines = list(itertools.islice(file, 2 * TITLE_LINES))
            lines[0] = lines[0].removeprefix("\ufeff")
            layout = text_layout(path, lines, first_values)
            if layout is None:
                return
            head = lines[: layout.head().lines[-1]]
            lines = lines[len(head) :] + file.readlines(_CHARACTERS_AT_ONCE)
            n_skipped = 0
            while lines or not n_skipped:
                yield replace(layout, lines=head + lines, n_skipped=n_skipped)
                n_skipped += max(len(lines), 1)
                lines = file.readlines(_CHARACTERS_AT_ONCE)
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} throughout; save it as UTF-8.") from error
