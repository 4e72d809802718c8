"""An xarray of responses, in memory or in a NetCDF file; Brain-Score's assemblies among them."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._io.labelled_arrays import as_responses, as_texts, dimension_labels, is_xarray
from whatwhere._io.labels import AREA_NAMES, STIMULUS_NAMES, label_name
from whatwhere._io.large_arrays import sharing_memory
from whatwhere._io.reading import reading
from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.extras import import_extra
from whatwhere._utils.parallel import spans
from whatwhere.datasets import trial_store
from whatwhere.datasets.from_memory import unit_table
from whatwhere.datasets.readers.contents import POSITIONS, Contents, in_folder
from whatwhere.datasets.readers.epochs import dimensions
from whatwhere.datasets.readers.epochs.dimensions import Dimensions
from whatwhere.datasets.readers.epochs.time_course import Epochs
from whatwhere.datasets.readers.folder import layout
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.recording import Recording
from whatwhere.datasets.trial_store import Shelf, TrialStore

_SUFFIXES = (".nc", ".nc4", ".netcdf")
_UNNAMED_VARIABLE = "__xarray_dataarray_variable__"


@dataclass(frozen=True)
class Choices:
    """What the user says of an array, where its names do not."""

    variables: Sequence[str] = ()
    stimulus_column: str | None = None
    area_column: str | None = None
    areas: Any = None
    """As `Dataset.from_arrays` takes them."""
    n_listed: int | None = None
    """How many stimuli were given in an order, which an array without ids may follow."""


class NetcdfReader:
    """It may hold several subjects."""

    expected = "an xarray saved as responses.nc"
    tables = ("units",)

    def files(self, folder: Path) -> list[Path]:
        return layout.find_all(folder, "responses", _SUFFIXES)

    def opens(self, path: Path) -> bool:
        return path.suffix.lower() in _SUFFIXES

    def read(self, subject: SubjectFolder, files: list[Path]) -> Mapping[str, Recording]:
        options = subject.options
        areas = subject.unit_table() if layout.has_table(subject.path, "units") else None
        choices = Choices(
            options.variable or (), options.stimulus_column, options.area_column, areas
        )
        found = read_assembly(subject.name, layout.only_file(files), choices, subject.cache)
        return {
            name: in_folder(subject, contents, name if len(found) > 1 else None)
            for name, contents in found.items()
        }


def read_assembly(subject: str, given: Any, choices: Choices, cache: Cache) -> dict[str, Contents]:
    """From a path or an xarray. The subjects that it names; or else one, named `subject`."""
    path = Path(given).expanduser() if isinstance(given, str | os.PathLike) else None
    origin = path.name if path else "the array"
    found = {}
    with _opened(path) if path else contextlib.nullcontext(given) as data:
        array = dimensions.with_plain_coordinates(_variable(data, choices.variables, origin))
        if path and array.name != _UNNAMED_VARIABLE:
            origin = f"'{array.name}' in {origin}"
        members = _by_subject(array, origin) or {subject: array}
        for name, member in members.items():
            shelf = None
            if path:
                key = digest("netcdf", file_stamp(path), str(array.name), name)
                shelf = Shelf(cache, key, f"Preparing {name}")
            with sharing_memory(len(members)):
                found[name] = _contents(name, member, choices, shelf, origin)
    return found


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Values stay in the file until they are asked for."""
    xarray = import_extra("xarray")
    import_extra("netCDF4")
    with (
        reading(path, RuntimeError),
        xarray.open_dataset(path, engine="netcdf4", cache=False) as data,
    ):
        _require_whole(path, data)
        yield data


def _require_whole(path: Path, data: Any) -> None:
    """NetCDF 3 reads what a cut-off file lacks as zeros. It never compresses, so sizes tell."""
    with path.open("rb") as file:
        is_version_3 = file.read(3) == b"CDF"
    n_bytes = sum(
        each.size * np.dtype(each.encoding.get("dtype", "u1")).itemsize
        for each in data.variables.values()
        if is_version_3
    )
    if path.stat().st_size < n_bytes:
        raise EOFError(f"its values need {n_bytes:,} bytes")


def _variable(data: Any, wanted: Sequence[str], origin: str) -> Any:
    """Of an xarray Dataset the responses, with its other vectors as their coordinates."""
    if not is_xarray(data):
        raise InputError(
            f"An xarray is needed, or the path of a NetCDF file, not {type(data).__name__}. For "
            "other arrays, use Dataset.from_arrays."
        )
    if not hasattr(data, "data_vars"):
        return data
    arrays = [name for name, each in data.data_vars.items() if each.ndim > 1]
    arrays = [name for name in arrays if label_name(name) not in STIMULUS_NAMES]
    numeric = [name for name in arrays if data[name].dtype.kind in "fiub"]
    chosen = [name for name in arrays if name in wanted]
    if not chosen and (not wanted or len(numeric) == 1):
        chosen = [name for name in numeric if label_name(name) == "responses"] or numeric
    if len(chosen) != 1:
        raise InputError(
            f"{origin} has the variables {some(data.data_vars, 15) or 'none'}, and one array of "
            "responses is needed; name it with --variable (in Python, variable=)."
        )
    return data.set_coords([name for name in data.data_vars if name not in numeric])[chosen[0]]


def _by_subject(array: Any, origin: str) -> dict[str, Any]:
    """Subjects may have a dimension, or each its own units or trials along another."""
    keys = [name for name in dimensions.SUBJECT_NAMES if name in array.coords or name in array.dims]
    if not keys:
        return {}
    coordinate = array[keys[0]]
    names = np.array(as_texts(coordinate.values.ravel()))
    if coordinate.ndim > 1 or not all(names):
        raise InputError(f"'{keys[0]}' of {origin} must name a subject all along one dimension.")
    if not coordinate.ndim:
        return {str(names[0]): array}
    dimension = coordinate.dims[0]
    if dimension in dimensions.SUBJECT_NAMES:
        if len(set(names)) < len(names):
            raise InputError(f"'{keys[0]}' of {origin} names a subject twice: {some(names)}.")
        return {str(name): array.isel({dimension: row}) for row, name in enumerate(names)}
    return {
        name: array.isel({dimension: _as_slice(np.flatnonzero(names == name))})
        for name in dict.fromkeys(names.tolist())
    }


def _as_slice(positions: np.ndarray) -> slice | np.ndarray:
    """A file reads a slice far quicker than a list of the same positions."""
    is_run = (np.diff(positions) == 1).all()
    return slice(int(positions[0]), int(positions[-1]) + 1) if is_run else positions


def _contents(
    subject: str, array: Any, choices: Choices, shelf: Shelf | None, origin: str
) -> Contents:
    if not array.size or array.dtype.kind not in "fiub":
        raise InputError(
            f"{origin} must hold numbers, but has shape {array.shape} of {array.dtype}."
        )
    axes = dimensions.find_dimensions(array, choices.stimulus_column, choices.area_column, origin)
    used = {*axes.trials, axes.units, axes.time}
    array = array.squeeze([name for name in array.dims if name not in used])
    trials = dimensions.coordinate_table(array, axes.trials)
    key = axes.stimulus
    shown = trials.pop(key) if key else _in_order(array, axes, choices.n_listed, origin)
    units, areas_from, notes = _units(subject, array, axes, choices, origin)
    understood = (
        f"{origin}: {len(trials):,} trials along {' and '.join(axes.trials)}, of {len(units):,} "
        f"units along {axes.units}. Stimuli come from "
        f"{repr(axes.stimulus) if axes.stimulus else 'their order'}, and areas {areas_from}."
    )
    dtype = np.result_type(array.dtype, np.float32)
    shelf = shelf and replace(shelf, key=digest(shelf.key, axes.trials, axes.units))

    epochs = None
    if axes.time and array.sizes[axes.time] == 1 and "time_bin_start" not in array.coords:
        array = array.squeeze(axes.time)
        axes = replace(axes, time=None)
    batches = _batches(array, axes, dtype, origin)
    if axes.time:
        times, stops = dimensions.read_times(array, axes.time, origin)
        order = np.argsort(times, kind="stable")
        rising = (batch[_as_slice(order)] for batch in batches)
        store = TrialStore(rising, (len(times), len(trials), len(units)), dtype, shelf)
        epochs = Epochs(store, times[order], None if stops is None else stops[order])
        responses: Any
        responses, trials = epochs.with_default_window(trials, origin)
    else:
        responses = trial_store.collect_responses(batches, (len(trials), len(units)), dtype, shelf)
    return Contents(
        origin,
        shown,
        responses,
        trials,
        units,
        time_course=epochs,
        understood=[understood],
        notes=notes,
    )


def _in_order(array: Any, axes: Dimensions, n_listed: int | None, origin: str) -> pd.Series:
    """Each trial's position among the stimuli, for a dimension of stimuli that has no ids."""
    dimension = axes.trials[-1]
    length = array.sizes[dimension]
    if length != n_listed:
        raise InputError(
            f"{origin} has {length:,} entries along '{dimension}' and no coordinate with their ids; "
            "add one, or give as many stimuli as a list in that order."
        )
    n_trials = np.prod([array.sizes[name] for name in axes.trials])
    return pd.Series(np.arange(n_trials) % length, name=POSITIONS)


def _units(
    subject: str, array: Any, axes: Dimensions, choices: Choices, origin: str
) -> tuple[pd.DataFrame, str, list[str]]:
    """The table of units, what gave their areas, and notes."""
    table = dimensions.coordinate_table(array, (axes.units,))
    if choices.areas is not None:
        labels = dimension_labels(array, axes.units)
        labels = {name: texts for name, texts in labels.items() if name not in AREA_NAMES}
        given, joined_by = unit_table(labels, len(table), choices.areas, subject)
        return table.assign(**given), f"from the table of units, joined {joined_by}", []
    candidates = [name for name, each in array.coords.items() if set(each.dims) <= {axes.units}]
    wanted = ["area", "region", *sorted(AREA_NAMES), "brain_area", "brain_region"]
    if choices.area_column:
        wanted = [label_name(choices.area_column)]
    keys = [name for name in wanted if name in candidates]
    if keys:
        names = as_texts(np.broadcast_to(array.coords[keys[0]].values, len(table)))
        return table.assign(area=names), f"from '{keys[0]}'", []
    lack = (
        f"{origin} has no coordinate '{wanted[0]}' along {axes.units}, but "
        f"{some(table, 15) or 'none at all'}"
    )
    advice = "name the one that holds the area with --area-column (in Python, area_column=)"
    if choices.area_column:
        raise InputError(f"{lack}; {advice}.")
    notes = [f"{lack}, so its units are one area; or {advice}."] if len(table.columns) else []
    return table.assign(area="all"), "are one", notes


def _batches(array: Any, axes: Dimensions, dtype: np.dtype, origin: str) -> Iterator[FloatArray]:
    """Each (some trials, n_units), or (n_times, some trials, n_units)."""
    *slow, fast = axes.trials
    order = [name for name in (axes.time, fast, axes.units) if name]
    n_values = array.size // int(np.prod([array.sizes[name] for name in axes.trials]))
    variable = array.variable
    for position in itertools.product(*(range(array.sizes[name]) for name in slow)):
        block = variable.isel(dict(zip(slow, position, strict=True)))
        for trials in spans(array.sizes[fast], trial_store.trials_at_once(n_values, dtype)):
            # Read first: xarray transposes what is still in its file element by element.
            values = block.isel({fast: trials}).compute().transpose(*order).values
            yield as_responses(values, origin)
