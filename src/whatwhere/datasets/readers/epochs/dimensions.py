"""What the dimensions and coordinates of an xarray stand for, by their names."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._io.labels import (
    AREA_NAMES,
    REPEAT_NAMES,
    STIMULUS_NAMES,
    TRIAL_NAMES,
    UNIT_NAMES,
    label_name,
)
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.readers.contents import stimulus_key

SUBJECT_NAMES = ("subject", "subject_id", "participant", "participant_id")
_TIME_NAMES = frozenset({"time", "times", "time_bin", "time_bins"})
_BIN_EDGES = ("time_bin_start", "time_bin_end")
_SECONDS_IN = dict.fromkeys(("s", "sec", "second", "seconds"), 1.0) | dict.fromkeys(
    ("ms", "msec", "millisecond", "milliseconds"), 1e-3
)
_LONGEST_EPOCH_SECONDS = 60
"""Times beyond this that state no unit are not believed to be seconds."""


@dataclass(frozen=True)
class Dimensions:
    """The dimensions of one subject's array. Any other has the length 1."""

    trials: tuple[str, ...]
    """Each combination of these is a trial; the last runs fastest."""
    units: str
    time: str | None
    stimulus: str | None
    """The coordinate that names the stimuli; None if only their order does."""


def with_plain_coordinates(array: Any) -> Any:
    """A MultiIndex's levels become coordinates, and names lose their letter case."""
    stacked = [name for name, index in array.indexes.items() if isinstance(index, pd.MultiIndex)]
    array = array.reset_index([name for name in stacked if name in array.dims])
    names = dict.fromkeys([*array.dims, *array.coords])
    # Brain-Score adds an underscore to a level that has its dimension's name.
    plain = {name: label_name(name).rstrip("_") for name in names}
    renamed = {name: new for name, new in plain.items() if new not in names}
    if len(set(renamed.values())) < len(renamed):
        return array
    return array.rename(renamed)


def describe(array: Any) -> str:
    coordinates = some(array.coords, 15) or "none"
    return f"has the dimensions {some(array.dims, 10)} and the coordinates {coordinates}"


def _along(array: Any, dimension: str) -> set[str]:
    """A dimension's name, and those of its coordinates."""
    return {dimension, *(name for name, each in array.coords.items() if each.dims == (dimension,))}


def _named(array: Any, dimensions: Iterable[str], names: frozenset[str]) -> list[str]:
    """The dimensions with one of these names; or else those with such a coordinate."""
    dimensions = list(dimensions)
    by_name = [each for each in dimensions if each in names]
    return by_name or [each for each in dimensions if names & _along(array, each)]


def find_dimensions(
    array: Any, stimulus_column: str | None, area_column: str | None, origin: str
) -> Dimensions:
    has_ids = stimulus_column or not STIMULUS_NAMES.isdisjoint(array.coords)
    if not has_ids and STIMULUS_NAMES.isdisjoint(array.dims):
        raise InputError(
            f"{origin} {describe(array)}, so nothing tells which stimulus was shown. Responses to "
            "stimuli need a coordinate 'stimulus' or 'stimulus_id'; if another holds the stimuli, "
            "name it with --stimulus-column (in Python, stimulus_column=)."
        )
    stimulus = stimulus_key(list(array.coords), stimulus_column, origin) if has_ids else None
    shown = array.coords[stimulus].dims if stimulus else _named(array, array.dims, STIMULUS_NAMES)
    others = [name for name in array.dims if name not in shown]
    repeats = [name for name in others if name in REPEAT_NAMES | TRIAL_NAMES]
    others = [name for name in others if name not in repeats]
    times = [name for name in others if name in _TIME_NAMES or _BIN_EDGES[0] in _along(array, name)]
    others = [name for name in others if name not in times]
    unit_names = UNIT_NAMES | AREA_NAMES | {label_name(area_column or "area")}
    longer = [name for name in others if array.sizes[name] != 1]
    units = _named(array, others, unit_names) or longer
    if len(units) != 1 or len(times) > 1 or set(longer) - set(units) or not shown:
        raise InputError(
            f"{origin} {describe(array)}, but needs one dimension for the stimuli or trials, one "
            "named 'unit', and perhaps 'repeat', 'time' and 'subject'. Use .rename(), and select "
            "from or average over any other."
        )
    # Stored order must not matter: repeats run slowest, as in an experiment that repeats a block.
    trials = sorted(
        [*repeats, *shown],
        key=lambda name: (name in shown and name not in REPEAT_NAMES, _pace(name), name),
    )
    return Dimensions(tuple(trials), units[0], times[0] if times else None, stimulus)


def _pace(name: str) -> int:
    """Sessions hold runs, and runs hold repeats."""
    return 0 if name.startswith("session") else 1 if name.startswith("run") else 2


def coordinate_table(array: Any, dimensions: tuple[str, ...]) -> pd.DataFrame:
    """A row for each combination of `dimensions`, with the coordinates that vary along them."""
    sizes = {name: array.sizes[name] for name in dimensions}
    columns = {}
    for name, coordinate in array.coords.items():
        if coordinate.dims and set(coordinate.dims) <= set(dimensions):
            values = coordinate.variable.set_dims(sizes).transpose(*dimensions).values.ravel()
            if values.dtype.kind == "m":
                values = values / np.timedelta64(1, "s")
            columns[name] = np.char.decode(values) if values.dtype.kind == "S" else values
    return pd.DataFrame(columns, index=range(int(np.prod(list(sizes.values())))))


def read_times(array: Any, dimension: str, origin: str) -> tuple[FloatArray, FloatArray | None]:
    """(n_times,) in seconds: of the samples, and None; or of the bins' starts and of their stops."""
    along = _along(array, dimension) & set(array.coords)
    if set(_BIN_EDGES) <= along:
        starts, stops = (_seconds(array.coords[name], "ms", origin) for name in _BIN_EDGES)
        if not (starts < stops).all():
            raise InputError(f"Each time_bin_end of {origin} must be after its time_bin_start.")
        return starts, stops
    names = sorted(along & _TIME_NAMES)
    if not names:
        raise InputError(
            f"{origin} {describe(array)}, and none gives the times along '{dimension}'; add a "
            "coordinate 'time', in seconds after onset."
        )
    usual_unit = "ms" if names[0].startswith("time_bin") else "s"
    times = _seconds(array.coords[names[0]], usual_unit, origin)
    if len(np.unique(times)) < len(times):
        raise InputError(f"The times of {origin} must all differ, but some occur twice.")
    return times, None


def _seconds(coordinate: Any, usual_unit: str, origin: str) -> FloatArray:
    values = coordinate.values
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "s")
    stated = str(coordinate.attrs.get("units", coordinate.attrs.get("unit", ""))).lower()
    unit = stated or usual_unit
    if values.dtype.kind not in "fiu" or unit not in _SECONDS_IN or not np.isfinite(values).all():
        raise InputError(
            f"'{coordinate.name}' of {origin} holds {some(values, 3)} {stated}".rstrip()
            + ", but must hold seconds after onset."
        )
    seconds = values.astype(float) * _SECONDS_IN[unit]
    if not stated and np.abs(seconds).max() > _LONGEST_EPOCH_SECONDS:
        raise InputError(
            f"'{coordinate.name}' of {origin} runs from {values.min():g} to {values.max():g}, which "
            "is long for seconds after onset. Convert it, or state its unit, as in "
            f"array['{coordinate.name}'].attrs['units'] = 'ms'."
        )
    if not stated and usual_unit == "ms" and np.abs(values).max() < 1:
        raise InputError(
            f"'{coordinate.name}' of {origin} ends at {values.max():g}, but is taken to be in "
            f"milliseconds. State its unit, as in array['{coordinate.name}'].attrs['units'] = 's'."
        )
    return seconds
