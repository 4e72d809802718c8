"""The numbers and the labels of whatever array a user gives: NumPy, pandas, xarray or sparse."""

import numbers
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from whatwhere._io.labels import (
    AREA_NAMES,
    NUMBERING,
    REPEAT_NAMES,
    STIMULUS_NAMES,
    TIMING_NAMES,
    TRIAL_NAMES,
    UNIT_NAMES,
    UNNAMED,
    Labels,
    counts_up,
    label_name,
    line_labels,
)
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError, first_line, some
from whatwhere._utils.progress import logger

TRIALS_BY_UNITS = "trials-by-units"
UNITS_BY_TRIALS = "units-by-trials"
ORIENTATIONS = (TRIALS_BY_UNITS, UNITS_BY_TRIALS)
_BOOKKEEPING_NAMES = STIMULUS_NAMES | TRIAL_NAMES | REPEAT_NAMES | TIMING_NAMES | {UNNAMED, "index"}


@dataclass(frozen=True)
class LabelledArray:
    """Responses or features. An axis without labels has an empty dict."""

    values: FloatArray
    rows: Labels = field(default_factory=dict)
    columns: Labels = field(default_factory=dict)
    timing: Labels = field(default_factory=dict)
    """Of the rows: `onset` and its like, which join nothing."""


def as_numbers(given: Any, origin: object) -> FloatArray:
    """An array of real numbers, with NaN for what is masked or empty. It may share memory."""
    try:
        if isinstance(given, pd.DataFrame | pd.Series):
            given = given.to_numpy()
        elif sparse.issparse(given):
            given = given.toarray()
        elif hasattr(given, "detach"):
            given = given.detach().cpu()
        elif isinstance(given, list | tuple) and _holds(given, np.ma.MaskedArray):
            given = np.stack([as_numbers(item, origin) for item in given])
        values = np.asarray(given)
        if values.dtype.kind == "O":
            values = np.where(pd.isna(values), np.nan, values).astype(float)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{origin} must be an array of numbers ({first_line(error)}).") from error
    if values.dtype.kind not in "fiub":
        raise InputError(f"{origin} must hold real numbers, not {values.dtype}.")
    if np.ma.isMaskedArray(given) and np.ma.is_masked(given):
        values = values.astype(np.result_type(values.dtype, np.float32))
        values[given.mask] = np.nan
    return values


def _holds(items: list[Any] | tuple[Any, ...], kinds: type | tuple[type, ...]) -> bool:
    """Whether a list holds one of `kinds`, at any depth."""
    present = set(map(type, items))
    if any(issubclass(kind, kinds) for kind in present):
        return True
    if not any(issubclass(kind, list | tuple) for kind in present):
        return False
    return any(_holds(item, kinds) for item in items if isinstance(item, list | tuple))


def stack_labelled(given: Any, origin: object) -> Any:
    """Lists, at any depth, of Series (a row each) or DataFrames (a repeat each) as one DataFrame.

    Their columns are joined by label. Anything without labels comes back as it is.
    """
    if not isinstance(given, list | tuple) or not given:
        return given
    if isinstance(given[0], numbers.Number):
        return given
    items = [stack_labelled(item, origin) for item in given]
    if any(map(is_xarray, items)):
        raise InputError(f"{origin} are a list of xarrays; join them with xarray.concat.")
    if all(isinstance(item, pd.Series) for item in items):
        return pd.DataFrame(items)
    tables = [item for item in items if isinstance(item, pd.DataFrame | pd.Series)]
    if not tables:
        return given
    if not all(isinstance(item, pd.DataFrame) for item in items):
        raise InputError(f"{origin} mix tables with arrays; give one kind.")
    if any(index_labels(table.index) or index_labels(table.columns) for table in tables):
        return pd.concat(tables)
    return tables


def as_responses(given: Any, origin: object) -> FloatArray:
    """As `as_numbers`, but floating point and never infinite."""
    values = as_numbers(given, origin)
    values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
    if np.isinf(values).any():
        raise InputError(f"{origin} holds infinite values; mark what was not recorded as NaN.")
    return values


def as_texts(values: Iterable[Any]) -> list[str]:
    """Labels as text. A missing one is empty."""
    if is_xarray(values) or hasattr(values, "detach"):
        values = np.asarray(values).tolist()
    return [_as_text(item) for item in values]


def _as_text(item: Any) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    if item is np.ma.masked or pd.isna(item) is True:
        return ""
    if isinstance(item, float | np.floating) and item.is_integer():
        return str(int(item))
    return str(item)


def is_xarray(given: Any) -> bool:
    """Told without importing xarray, which few users have."""
    return hasattr(type(given), "dims") and hasattr(type(given), "coords")


def index_labels(index: pd.Index) -> Labels:
    """The levels of a pandas index. The default index has none."""
    is_range = isinstance(index, pd.RangeIndex) and index.name is None
    if is_range and index.equals(pd.RangeIndex(len(index))):
        return {}
    labels = {}
    for level, level_name in enumerate(index.names):
        texts = as_texts(index.get_level_values(level))
        name = label_name(level_name)
        labels[f"level_{level}" if name in labels else name] = texts
    return labels


def dimension_labels(array: Any, dimension: object) -> Labels:
    """The coordinates along one dimension of an xarray."""
    return {
        label_name(name): as_texts(coordinate)
        for name, coordinate in array.coords.items()
        if coordinate.dims == (dimension,)
        and not (name == dimension and isinstance(array.indexes.get(name), pd.MultiIndex))
    }


def first_axis_labels(given: Any) -> Labels:
    """Of a Series, a table or an xarray. Anything else has none."""
    if isinstance(given, pd.Series | pd.DataFrame):
        return index_labels(given.index)
    return dimension_labels(given, given.dims[0]) if is_xarray(given) else {}


def with_numbering(labels: Labels, n: int) -> Labels:
    """For `join`: an axis without labels is numbered, so that a shuffled partner is noticed."""
    if not labels or (list(labels) == [UNNAMED] and counts_up(labels[UNNAMED], [0])):
        return {NUMBERING: [str(number) for number in range(n)]}
    return labels


def from_table(table: pd.DataFrame, origin: object) -> LabelledArray:
    """A DataFrame, without its bookkeeping columns among the values.

    Columns such as `stimulus`, `trial`, `repeat` and the `index` of reset_index() label the rows, as
    an index does. `onset` and its like become the timing.
    """
    rows = index_labels(table.index)
    timing = {name: rows.pop(name) for name in list(rows) if name in TIMING_NAMES}
    bookkeeping = [column for column in table if _is_bookkeeping(label_name(column))]
    if table.columns[table.columns.isin(bookkeeping)].has_duplicates:
        raise InputError(f"{origin}: of the columns {some(bookkeeping)}, two have the same name.")
    for column in bookkeeping:
        name = label_name(column)
        if name in TIMING_NAMES:
            timing[name] = as_texts(table[column])
        else:
            rows |= line_labels(name, as_texts(table[column]))
    if timing:
        logger.info(
            f"{origin}: {some(timing)} is taken to say when each row was shown, and not scored."
        )
    table = table.drop(columns=bookkeeping)
    values = as_numbers(table, origin)

    # Text among the numbers that pandas gave the columns was added later, under a name unknown here.
    named = [column for column in table if isinstance(column, str)]
    if named and any(isinstance(column, numbers.Integral) for column in table):
        raise InputError(
            f"{origin}: the columns are numbered, apart from {some(named)}. Drop those that are "
            "not to be scored; if all are, name them alike with .rename(columns=str)."
        )
    return LabelledArray(values, rows, index_labels(table.columns), timing)


def _is_bookkeeping(name: str) -> bool:
    return name in _BOOKKEEPING_NAMES or bool(re.fullmatch(r"level_\d", name))


def stimulus_dimension(array: Any) -> object | None:
    """The dimension of an xarray along which stimuli or trials lie, if a name tells."""
    return _dimension(array, STIMULUS_NAMES) or _dimension(array, TRIAL_NAMES)


def _dimension(array: Any, names: frozenset[str]) -> object | None:
    for dimension in array.dims:
        coordinates = [name for name, c in array.coords.items() if c.dims == (dimension,)]
        if names & {label_name(name) for name in (dimension, *coordinates)}:
            return dimension
    return None


def has_default_dimensions(array: Any) -> bool:
    return array.dims == tuple(f"dim_{axis}" for axis in range(array.ndim))


def from_xarray(array: Any, origin: object) -> LabelledArray:
    """Responses as (n_rows, n_units) or (n_repeats, n_rows, n_units), by the dimensions' names."""
    if not hasattr(array, "ndim"):
        raise InputError(f"{origin} are an xarray Dataset; give one of {some(array.data_vars)}.")
    order = list(array.dims)
    if not has_default_dimensions(array):
        rows = stimulus_dimension(array)
        units = _dimension(array, UNIT_NAMES | AREA_NAMES)
        others = [dimension for dimension in array.dims if dimension not in (rows, units)]
        repeats = [name for name in others if label_name(name) in REPEAT_NAMES | TRIAL_NAMES]
        unknown = [name for name in others if name not in repeats]
        if len(unknown) == 1 and (rows is None) != (units is None):
            rows = rows or unknown[0]
            units = units or unknown[0]
        order = [*repeats, rows, units]
    if array.ndim not in (2, 3) or len(order) != array.ndim or set(order) != set(array.dims):
        raise InputError(
            f"{origin} have the dimensions {some(array.dims)}, but need 'stimulus' or 'trial', "
            "'unit', and optionally 'repeat'. Use .rename(), and average over any other."
        )
    return LabelledArray(
        as_numbers(array.transpose(*order).values, origin),
        dimension_labels(array, order[-2]),
        dimension_labels(array, order[-1]),
    )
