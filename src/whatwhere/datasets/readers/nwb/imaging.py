"""The traces of the ROIs of an NWB file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._io.labelled_arrays import as_texts
from whatwhere._io.labels import label_name
from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.parallel import spans
from whatwhere.datasets.combined import side_by_side
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.readers.folder.trial_times import RecordedSpan
from whatwhere.datasets.readers.folder.unit_list import FoundUnits
from whatwhere.datasets.readers.nwb.activity import Activity, as_areas, find_area_column
from whatwhere.datasets.readers.nwb.files import is_a, plain_columns, sample_times
from whatwhere.datasets.recording import TimeCourse
from whatwhere.datasets.stored_rows import BLOCK_VALUES, StoredRows, store_rows
from whatwhere.datasets.traces import Traces

_IS_CELL_COLUMNS = ("iscell", "is_cell", "accepted", "valid_roi")


def series_name(series: Any) -> str:
    """With its parent's, as in "DfOverF/plane0": several series often share a name."""
    return f"{series.parent.name}/{series.name}"


def are_of_different_cells(all_series: Sequence[Any]) -> bool:
    """Whether series can stand side by side: no ROI is in two, and no plane is segmented twice."""
    tables_by_plane: dict[int, set[int]] = {}
    rois = []
    for series in all_series:
        table = series.rois.table
        tables_by_plane.setdefault(id(table.imaging_plane), set()).add(id(table))
        rois += [(id(table), row) for row in set(series.rois.data[:].tolist())]
    return len(set(rois)) == len(rois) and all(len(each) == 1 for each in tables_by_plane.values())


def usual_signal(all_series: Sequence[Any]) -> list[Any]:
    """Of several signals of the same cells: dF/F, or else the fluorescence that has its neuropil.

    None are given unless they hold each plane's cells once.
    """
    all_planes = {id(series.rois.table.imaging_plane) for series in all_series}
    relative = [series for series in all_series if is_a(series.parent, "DfOverF")]
    with_neuropil = [series for series in all_series if _neuropil_of(series) is not None]
    chosen = relative or with_neuropil
    planes = {id(series.rois.table.imaging_plane) for series in chosen}
    return chosen if planes == all_planes and are_of_different_cells(chosen) else []


@dataclass(frozen=True)
class _Plane:
    units: pd.DataFrame
    """(n_rois, ...)"""
    is_cell: BoolArray
    values: FloatArray | StoredRows
    """(n_samples, n_cells)"""
    times: FloatArray


def read_rois(subject: SubjectFolder, path: Path, chosen: Sequence[Any]) -> Activity:
    """The cells of these series of ROIs, side by side."""
    planes = [_read_plane(subject, path, series) for series in chosen]
    units = pd.concat([plane.units for plane in planes], ignore_index=True)
    is_cell = np.concatenate([plane.is_cell for plane in planes])
    if not is_cell.any():
        raise InputError(f"None of the {len(units):,} ROIs of {path} is marked as a cell.")

    def around(onsets: FloatArray) -> TimeCourse:
        traces = [Traces(each.values, each.times, onsets) for each in planes if each.is_cell.any()]
        return side_by_side(traces, len(onsets))

    all_times = np.unique(np.concatenate([plane.times for plane in planes]))
    span = RecordedSpan(all_times[0], all_times[-1], float(np.median(np.diff(planes[0].times))))
    return Activity(
        found=FoundUnits("roi", units["roi"].to_numpy(), is_cell, "plane", list(units["plane"])),
        units=units[is_cell].reset_index(drop=True),
        columns=list(chosen[0].rois.table.colnames),
        around=around,
        gaps=[],
        span=lambda onsets: span,
    )


def _read_plane(subject: SubjectFolder, path: Path, series: Any) -> _Plane:
    origin = f"The series '{series_name(series)}' of {path}"
    table = series.rois.table
    rows = np.asarray(series.rois.data[:], np.int64)
    is_cell, accepted_by = _is_cell(table, path)
    is_cell = is_cell[rows]
    areas, source = _areas(subject, table, f"The table '{table.name}' of {path}")
    units = plain_columns(table).assign(roi=table.id.data[:], plane=series.name, area=areas)

    n_samples = _count_samples(series, len(rows), origin)
    times = sample_times(series, n_samples, origin)
    if n_samples < 2 or not (np.diff(times) > 0).all():
        raise InputError(f"{origin} needs two or more timestamps that rise from sample to sample.")
    terms = [(series, 1.0)]
    neuropil = _neuropil_of(series)
    signal = ""
    if neuropil is not None and subject.options.neuropil:
        terms.append((neuropil, -subject.options.neuropil))
        signal = f" {subject.options.neuropil:g} times '{series_name(neuropil)}' is subtracted."
    values = _read_values(subject, terms, n_samples, np.flatnonzero(is_cell))
    account = (
        f"'{series_name(series)}' in {path.name} holds {n_samples:,} samples of {len(rows):,} ROIs"
    )
    if accepted_by:
        account += f", of which the column '{accepted_by}' accepts {is_cell.sum():,}"
    account += f".{signal}"
    if any(areas):
        account += f" Areas come from {source}."
    subject.understood.append(account)
    return _Plane(units.iloc[rows], is_cell, values, times)


def _count_samples(series: Any, n_rois: int, origin: str) -> int:
    """Time comes first, but early writers put the ROIs there."""
    shape = series.data.shape
    if shape[1:] == (n_rois,) or (len(shape) == 1 and n_rois == 1):
        return shape[0]
    if len(shape) == 2 and shape[0] == n_rois:
        return shape[1]
    raise InputError(f"{origin} has shape {shape}, which is not samples by its {n_rois:,} ROIs.")


def _read_values(
    subject: SubjectFolder, terms: list[tuple[Any, float]], n_samples: int, cells: IntArray
) -> FloatArray | StoredRows:
    """(n_samples, n_cells) the weighted sum of some series, each in its stated unit."""
    first = terms[0][0].data
    samples_at_once = BLOCK_VALUES // 2 // max(1, first.size // n_samples)
    if first.chunks and len(first) == n_samples:
        # A chunk is unpacked whole, whatever part of it is read.
        whole_chunks = max(1, samples_at_once // first.chunks[0]) * first.chunks[0]
        samples_at_once = min(whole_chunks, 8 * samples_at_once)

    def blocks() -> Iterator[FloatArray]:
        for samples in spans(n_samples, samples_at_once):
            block = np.zeros((samples.stop - samples.start, len(cells)), np.float32)
            for series, weight in terms:
                stored = series.data
                values = stored[samples] if len(stored) == n_samples else stored[:, samples].T
                values = values.reshape(len(block), -1)[:, cells].astype(np.float32)
                block += weight * (values * float(series.conversion) + float(series.offset))
            # dF/F is infinite where its baseline is 0.
            block[np.isinf(block)] = np.nan
            yield block

    sources = [(series.data.name, weight) for series, weight in terms]
    key = digest("nwb-rois-1", file_stamp(Path(first.file.filename)), sources, cells)
    return store_rows(blocks, (n_samples, len(cells)), np.float32, subject.cache, key)


def _neuropil_of(series: Any) -> Any:
    """The neuropil of a series of raw traces, or None.

    suite2p pairs Fluorescence/plane0 with Neuropil/plane0. NeuroConv pairs
    Fluorescence/RoiResponseSeriesPlane0 with Fluorescence/NeuropilPlane0.
    """
    if series.parent.name != "Fluorescence":
        return None
    twins = [
        getattr(sibling, "roi_response_series", {}).get(series.name)
        for sibling in series.parent.parent.children
        if sibling.name == "Neuropil"
    ]
    if series.name.startswith("RoiResponseSeries"):
        name = series.name.replace("RoiResponseSeries", "Neuropil")
        twins += [each for each in series.parent.children if each.name == name]
    for twin in twins:
        if twin is not None and twin.data.shape == series.data.shape:
            return twin
    return None


def _is_cell(table: Any, path: Path) -> tuple[BoolArray, str]:
    """(n_rois,) and the column that tells, if any does."""
    for name in table.colnames:
        if label_name(name) in _IS_CELL_COLUMNS:
            # suite2p's second column is only the classifier's probability.
            decisions = np.asarray(table[name].data[:]).reshape(len(table), -1)[:, 0]
            if not np.isin(decisions, (0, 1)).all():
                raise InputError(
                    f"The column '{name}' of {path} must hold 0 or 1 for each ROI, not "
                    f"{some(np.unique(decisions))}."
                )
            return decisions == 1, name
    return np.ones(len(table), bool), ""


def _areas(subject: SubjectFolder, table: Any, origin: str) -> tuple[np.ndarray, str]:
    column = find_area_column(subject, table, origin)
    if column:
        return column.areas, f"the ROIs' column '{column.name}'"
    if subject.options.area_column:
        subject.column_name("area", table.colnames, origin)
    location = as_texts([table.imaging_plane.location])[0].strip()
    return as_areas([location] * len(table)), f"the location of '{table.imaging_plane.name}'"
