"""Opening an NWB file, and reading its tables and clocks. `Any` stands for pynwb's containers."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._io.labelled_arrays import as_texts
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, first_line
from whatwhere._utils.extras import import_extra


class LackingError(InputError):
    """A file has no recordings, or no trials, at all. Others of its subject may."""


@contextlib.contextmanager
def open_nwb(path: Path) -> Iterator[Any]:
    """The file's NWBFile. What pynwb finds to remark on is for the file's author, and not shown."""
    pynwb = import_extra("pynwb")
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        try:
            nwb = stack.enter_context(pynwb.NWBHDF5IO(path, "r")).read()
        except Exception as error:
            # hdmf puts a dump of the file's tree in its message, and the reason in the cause.
            raise InputError(
                f"{path} cannot be read as NWB 2 ({first_line(error.__cause__ or error)[:300]}). If "
                "it is cut off, copy it again. For the Allen Brain Observatory's files, give their "
                "folder."
            ) from error
        try:
            yield nwb
        except OSError as error:
            raise InputError(f"{path} cannot be read ({first_line(error)}).") from error


def is_a(container: Any, *kinds: str) -> bool:
    """Whether a container is of one of these NWB types, or extends one."""
    return any(base.__name__ in kinds for base in type(container).__mro__)


def all_of(nwb: Any, kind: str) -> list[Any]:
    """The containers of a type, wherever they are in the file, by their parents' and own names."""
    found = [each for each in nwb.objects.values() if is_a(each, kind)]
    return sorted(found, key=lambda each: (each.parent.name, each.name))


def ragged(column: Any) -> tuple[Any, IntArray]:
    """A column's stored values, and (n_rows, 2) each row's first and the one after its last."""
    if not is_a(column, "VectorIndex"):
        stops = np.arange(len(column)) + 1
        return column.data, np.column_stack([stops - 1, stops])
    bounds = np.append(0, np.asarray(column.data[:], np.int64))
    return column.target.data, np.column_stack([bounds[:-1], bounds[1:]])


def column_texts(table: Any, name: str, origin: object) -> list[str]:
    """One text for each row. A link gives the name of what it leads to."""
    column = table[name]
    if is_a(column, "EnumData"):
        return as_texts(column[:])
    stored, ranges = ragged(column)
    values = stored[:]
    if np.diff(ranges).max(initial=0) > 1 or getattr(values, "ndim", 1) > 1:
        raise InputError(f"The column '{name}' of {origin} has several values in a row, not one.")
    texts = _as_texts(values)
    return [texts[first] if after > first else "" for first, after in ranges.tolist()]


def _as_texts(values: Any) -> list[str]:
    """Each distinct value is spelled once, as a long column has few."""
    if len(values) and hasattr(values[0], "name"):
        values = [value.name for value in values]
    codes, distinct = pd.factorize(np.asarray(values), use_na_sentinel=False)
    texts = [text.strip() for text in as_texts(distinct)]
    return [texts[code] for code in codes.tolist()]


def plain_columns(table: Any) -> pd.DataFrame:
    """The columns that hold one number or text for each row."""
    columns = {}
    for name in table.colnames:
        column = table[name]
        if is_a(column, "VectorIndex", "DynamicTableRegion", "EnumData"):
            continue
        if len(getattr(column.data, "shape", ())) != 1 or not len(table):
            continue
        if isinstance(column.data[0], str | bytes):
            columns[name] = _as_texts(column.data[:])
        elif isinstance(column.data[0], np.number | np.bool_):
            columns[name] = column.data[:]
    return pd.DataFrame(columns, index=range(len(table)))


def sample_times(series: Any, n_samples: int, origin: object) -> FloatArray:
    """(n_samples,) seconds, from a series' timestamps or from its start and rate."""
    if series.timestamps is None:
        if not (series.rate and 0 < series.rate < np.inf):
            raise InputError(f"{origin} has no timestamps, and a rate of {series.rate}.")
        return (series.starting_time or 0.0) + np.arange(n_samples) / series.rate
    times = np.asarray(series.timestamps[:], np.float64)
    if len(times) != n_samples:
        raise InputError(f"{origin} has {len(times):,} timestamps for {n_samples:,} samples.")
    return times
