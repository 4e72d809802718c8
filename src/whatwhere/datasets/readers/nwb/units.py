"""The sorted spikes of an NWB file."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whatwhere._io.labelled_arrays import as_texts
from whatwhere._io.labels import label_name
from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.parallel import spans
from whatwhere.datasets.combined import Gaps, between
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.readers.folder.trial_times import RecordedSpan
from whatwhere.datasets.readers.folder.unit_list import FoundUnits
from whatwhere.datasets.readers.nwb.activity import Activity, as_areas, find_area_column
from whatwhere.datasets.readers.nwb.files import plain_columns, ragged
from whatwhere.datasets.spikes import Spikes, SpikeTrains, accepted_by_quality
from whatwhere.datasets.stored_rows import BLOCK_VALUES, SMALL_BYTES, StoredRows, store_rows

_LABEL_COLUMNS = ("quality", "group", "label", "kslabel")
"""Curation comes before the sorter's own verdict."""
_LABELS = {"good", "mua", "noise"}
_AXES = ["x", "y", "z"]


def read_units(subject: SubjectFolder, path: Path, nwb: Any, table: Any) -> Activity:
    """The units of a table that has spike times."""
    origin = f"the table '{table.name}' of {path}"
    ids = np.asarray(table.id.data[:], np.int64)
    units = plain_columns(table)
    is_accepted = _accepted(subject, units, origin)
    electrodes = _electrodes_of_units(nwb, table)
    areas, source = _areas(subject, table, electrodes, origin)
    units = units.assign(unit=ids, area=areas, **_positions(units, electrodes))

    stored, ranges = ragged(table["spike_times"])
    if (np.diff(ranges) < 0).any() or ranges.max() != len(stored) or len(stored.shape) != 1:
        raise InputError(f"The spike times of {origin} do not fit their index; write it again.")
    trains = SpikeTrains(_spike_times(stored, subject.cache), ranges[is_accepted])
    account = (
        f"{path.name} holds {trains.n_spikes:,} spikes of {is_accepted.sum():,} units, in its table "
        f"'{table.name}'."
    )
    if not is_accepted.all():
        account += f" {np.sum(~is_accepted):,} more are left out by their label."
    if any(areas):
        account += f" Areas come from {source}."
    subject.understood.append(account)

    def span(onsets: FloatArray) -> RecordedSpan:
        start, stop = trains.recorded_span(quick=True)
        if not (len(onsets) and start <= onsets.min() <= onsets.max() <= stop):
            start, stop = trains.recorded_span()
        return RecordedSpan(start, stop)

    return Activity(
        found=FoundUnits("unit", ids, is_accepted, "probe", [table.name] * len(ids)),
        units=units[is_accepted].reset_index(drop=True),
        columns=[*table.colnames, *(electrodes.table.colnames if electrodes else ())],
        around=functools.partial(Spikes, trains),
        gaps=_unobserved(table, is_accepted),
        span=span,
    )


def _spike_times(stored: Any, cache: Cache) -> FloatArray | StoredRows:
    """Large and uncompressed, they are read in place."""
    in_place = StoredRows.in_hdf5(stored) if stored.nbytes > SMALL_BYTES else None
    if in_place is not None:
        return in_place

    def blocks() -> Iterator[FloatArray]:
        return (stored[spikes] for spikes in spans(len(stored), BLOCK_VALUES))

    key = digest("nwb-spikes-1", file_stamp(Path(stored.file.filename)), stored.name)
    return store_rows(blocks, stored.shape, np.float64, cache, key)


def _accepted(subject: SubjectFolder, units: pd.DataFrame, origin: str) -> BoolArray:
    wanted = subject.options.quality
    known_labels = {*_LABELS, *(label.lower() for label in wanted or ())}
    spelled = {label_name(name): name for name in units}
    for name in _LABEL_COLUMNS:
        if name in spelled:
            labels = np.array([text.strip().lower() for text in as_texts(units[spelled[name]])])
            if not known_labels.isdisjoint(labels):
                return accepted_by_quality(labels, wanted, origin)
    if wanted:
        raise InputError(
            f"No column of {origin} labels a unit {some(wanted)}. Labels are looked for in "
            f"{some(_LABEL_COLUMNS)}, and it has {some(units, 30) or 'no column of labels'}."
        )
    return np.ones(len(units), bool)


class _Electrodes(NamedTuple):
    table: Any
    rows_of_units: list[IntArray]


def _electrodes_of_units(nwb: Any, table: Any) -> _Electrodes | None:
    # The Allen Institute's Neuropixels files name a unit's electrode by its id.
    if "peak_channel_id" in table.colnames and nwb.electrodes is not None:
        electrode_ids = pd.Index(nwb.electrodes.id.data[:])
        if electrode_ids.is_unique and "electrodes" not in table.colnames:
            rows = electrode_ids.get_indexer(table["peak_channel_id"].data[:])
            return _Electrodes(nwb.electrodes, [row[row >= 0] for row in rows[:, None]])
    if "electrodes" not in table.colnames:
        return None
    column = table["electrodes"]
    stored, ranges = ragged(column)
    rows = np.asarray(stored[:], np.int64)
    electrodes = getattr(column, "target", column).table
    return _Electrodes(electrodes, [rows[first:after].ravel() for first, after in ranges.tolist()])


def _areas(
    subject: SubjectFolder, table: Any, electrodes: _Electrodes | None, origin: str
) -> tuple[np.ndarray, str]:
    """(n_units,) from the most particular source that tells any, and that source in words."""
    column = find_area_column(subject, table, origin)
    if column:
        return column.areas, f"its column '{column.name}'"
    if electrodes:
        column = find_area_column(subject, electrodes.table, f"the electrodes of {origin}")
    if electrodes and column:
        by_unit = [set(column.areas[rows]) - {""} for rows in electrodes.rows_of_units]
        # Which of its electrodes a unit lies nearest is not on record.
        areas = np.array([min(names) if len(names) == 1 else "" for names in by_unit], object)
        if any(by_unit):
            return areas, f"the column '{column.name}' of the units' electrodes"
    if subject.options.area_column:
        names = [*table.colnames, *(electrodes.table.colnames if electrodes else ())]
        subject.column_name("area", names, origin.replace("the", "The", 1))
    groups = []
    if "electrode_group" in table.colnames:
        groups = list(table["electrode_group"].data[:])
    elif electrodes:
        of_electrode = electrodes.table["group"].data[:]
        groups = [of_electrode[rows[0]] if len(rows) else None for rows in electrodes.rows_of_units]
    locations = as_texts([getattr(group, "location", "") for group in groups]) or [""] * len(table)
    return as_areas(locations), "the location of the units' electrode groups"


def _positions(units: pd.DataFrame, electrodes: _Electrodes | None) -> dict[str, FloatArray]:
    """x, y and z in the file's own unit: the mean of each unit's electrodes."""
    if (
        not electrodes
        or set(_AXES) <= set(units)
        or not set(_AXES) <= set(electrodes.table.colnames)
    ):
        return {}
    table, rows_of_units = electrodes
    places = pd.DataFrame({axis: table[axis].data[:] for axis in _AXES}, dtype=float)
    # Positions were once required, so files that know none hold zeros or NaN.
    if not places.fillna(0).any(axis=None):
        return {}
    owners = np.repeat(np.arange(len(units)), [len(rows) for rows in rows_of_units])
    means = places.iloc[np.concatenate(rows_of_units)].groupby(owners).mean().reindex(units.index)
    return {axis: means[axis].to_numpy() for axis in _AXES}


def _unobserved(table: Any, is_accepted: BoolArray) -> list[Gaps]:
    """From obs_intervals. Units that share theirs, as most do, share an entry."""
    if "obs_intervals" not in table.colnames:
        return []
    stored, ranges = ragged(table["obs_intervals"])
    if not len(stored):
        return []
    units_by_intervals = defaultdict(list)
    for unit, (first, after) in enumerate(ranges[is_accepted].tolist()):
        units_by_intervals[np.asarray(stored[first:after], np.float64).tobytes()].append(unit)
    return [
        Gaps(between(np.frombuffer(intervals).reshape(-1, 2)), np.array(units))
        for intervals, units in units_by_intervals.items()
    ]
