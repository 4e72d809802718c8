"""One NWB file: its activity, cut into its trials."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._io.labelled_arrays import as_texts
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.combined import Gaps, WithGaps, between
from whatwhere.datasets.readers.folder import layout, trial_times
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.readers.folder.trial_times import RecordedSpan
from whatwhere.datasets.readers.folder.unit_list import ONE_AREA, accepted_units
from whatwhere.datasets.readers.nwb.activity import Activity
from whatwhere.datasets.readers.nwb.files import LackingError, all_of, open_nwb
from whatwhere.datasets.readers.nwb.imaging import (
    are_of_different_cells,
    read_rois,
    series_name,
    usual_signal,
)
from whatwhere.datasets.readers.nwb.presentations import Presentations, read_presentations
from whatwhere.datasets.readers.nwb.units import read_units
from whatwhere.datasets.recording import TimeCourse
from whatwhere.datasets.spikes import describe_pauses, find_pauses
from whatwhere.datasets.traces import SLOWEST_RESPONSE_SECONDS

_SUSPICIOUS_SHARE = 1 / 500
"""Trials in seconds span a thousandth, at most, of a recording in milliseconds."""
_RAREST_SPIKES_HZ = 0.1


@dataclass(frozen=True)
class Session:
    """One file's units, and their responses in each of its trials."""

    path: Path
    subject_id: str
    presentations: Presentations
    units: pd.DataFrame
    time_course: TimeCourse
    responses: FloatArray
    """(n_trials, n_units)"""


def read_session(subject: SubjectFolder, path: Path, *, has_tables: bool) -> Session:
    """With `has_tables`, the folder's trials.csv and units.csv stand in for what the file lacks."""
    with open_nwb(path) as nwb:
        activity = _read_activity(subject, path, nwb)
        has_trials = has_tables and layout.has_table(subject.path, "trials")
        try:
            presentations = read_presentations(subject, path, nwb)
            if has_trials:
                subject.notes.append(f"{path.name} has its own trials, so trials.csv is not read.")
        except LackingError:
            if not has_trials:
                raise
            presentations = _listed_presentations(subject, activity)
        gaps = [*activity.gaps, *_invalid_times(nwb)]
        subject_id = as_texts([getattr(nwb.subject, "subject_id", None)])[0].strip()

    onsets = presentations.onsets
    span = activity.span(onsets)
    gaps += _outside_recording(presentations, span, path)
    time_course = activity.around(onsets)
    if gaps:
        time_course = WithGaps(time_course, onsets, gaps)
    responses = np.asarray(time_course.mean(0.0, presentations.durations))
    _check_responses(subject, path, responses, presentations, span)
    if not span.sample_seconds:
        pauses = find_pauses(responses, onsets, presentations.durations, presentations.shown)
        if pauses:
            subject.notes.append(f"{path.name}: {describe_pauses(pauses)}")
            time_course = WithGaps(activity.around(onsets), onsets, [*gaps, *pauses])
            responses = time_course.mean(0.0, presentations.durations)
    has_units = has_tables and layout.has_table(subject.path, "units")
    units = _with_areas(subject, path, activity, has_table=has_units)
    return Session(path, subject_id, presentations, units, time_course, responses)


def _read_activity(subject: SubjectFolder, path: Path, nwb: Any) -> Activity:
    """The one table of units, or the series of ROIs that are of different cells."""
    tables = [each for each in all_of(nwb, "Units") if "spike_times" in each.colnames and len(each)]
    series = all_of(nwb, "RoiResponseSeries")
    names = [*(table.name for table in tables), *map(series_name, series)]
    if not names:
        held = [*nwb.acquisition, *nwb.processing, *(["units"] if nwb.units is not None else [])]
        raise LackingError(
            f"{path} has neither units with spike times nor a RoiResponseSeries; its recordings are: "
            f"{some(held, 20) or 'none'}. Sort its spikes, or segment its cells, first."
        )
    wanted = set(subject.options.series or ())
    if wanted:
        tables = [table for table in tables if table.name in wanted]
        series = [
            each for each in series if wanted & {each.name, each.parent.name, series_name(each)}
        ]
        if not tables and not series:
            raise LackingError(
                f"{path} has no series {some(sorted(wanted))}, but {some(names, 30)}."
            )
    if len(tables) == 1 and not series:
        return read_units(subject, path, nwb, tables[0])
    if not tables and are_of_different_cells(series):
        return read_rois(subject, path, series)
    usual = [] if tables or len(wanted) > 1 else usual_signal(series)
    if usual:
        subject.notes.append(
            f"{path.name}: {some(map(series_name, usual))} is read, of the signals "
            f"{some(names, 30)}. --series chooses another."
        )
        return read_rois(subject, path, usual)
    raise InputError(
        f"{path} holds several signals: {some(names, 30)}. Name the one to read with --series (in "
        "Python, series=); the part before the slash takes all its planes."
    )


def _listed_presentations(subject: SubjectFolder, activity: Activity) -> Presentations:
    table = subject.trials
    span = activity.span(trial_times.read_onsets(table))
    onsets, durations, notes = trial_times.read_windows(table, span)
    subject.notes += notes
    subject.understood.append(f"{len(table):,} trials come from {table.path.name}.")
    trials = table.to_frame(without=["stimulus"])
    trials = trials.assign(onset=onsets, window_start=0.0, window_stop=durations)
    order = np.argsort(onsets)
    shown = subject.without_blanks([subject.shown[row] for row in order])
    return Presentations(shown, trials.iloc[order].reset_index(drop=True))


def _invalid_times(nwb: Any) -> list[Gaps]:
    table = nwb.invalid_times
    if table is None or not len(table):
        return []
    intervals = np.column_stack([table["start_time"].data[:], table["stop_time"].data[:]])
    return [Gaps(np.where(np.isnan(intervals), [-np.inf, np.inf], intervals), slice(None))]


def _outside_recording(presentations: Presentations, span: RecordedSpan, path: Path) -> list[Gaps]:
    """Trials before the first spike or after the last were not recorded. Traces show that as NaN."""
    onsets = presentations.onsets
    is_outside = (onsets + presentations.durations < span.start) | (onsets > span.stop)
    if is_outside.mean() > 0.5:
        raise InputError(
            f"The trials of {path} run from {onsets[0]:g} to {onsets[-1]:g} s, mostly outside its "
            f"recording ({span.start:g} to {span.stop:g} s). Both must be in seconds, on one clock."
        )
    if span.sample_seconds or not is_outside.any():
        return []
    margin = np.median(presentations.durations)
    return [Gaps(between(np.array([[span.start - margin, span.stop + margin]])), slice(None))]


def _check_responses(
    subject: SubjectFolder,
    path: Path,
    responses: FloatArray,
    presentations: Presentations,
    span: RecordedSpan,
) -> None:
    is_empty = np.isnan(responses[:, 0])
    is_empty[is_empty] = np.isnan(responses[is_empty]).all(axis=1)
    if is_empty.all() or (span.sample_seconds and is_empty.mean() > 0.5):
        raise InputError(
            f"Most trials of {path} hold no valid sample, or no time in which a unit was observed. "
            f"They last {np.median(presentations.durations):.3g} s; all times must be in seconds."
        )
    if is_empty.any():
        subject.notes.append(
            f"{path.name}: {is_empty.sum():,} of {len(is_empty):,} trials reach into a time that is "
            "invalid or was not recorded, and are left out."
        )
    trials_seconds = np.ptp(presentations.onsets) + presentations.durations[-1]
    is_too_short = trials_seconds < _SUSPICIOUS_SHARE * (span.stop - span.start)
    is_endless = np.median(presentations.durations) > SLOWEST_RESPONSE_SECONDS
    is_doubtful = (is_too_short or is_endless) and not span.sample_seconds
    if is_doubtful and np.nanmean(responses) < _RAREST_SPIKES_HZ:
        raise InputError(
            f"The trials of {path} span {trials_seconds:g} s and hold almost no spike, and its spike "
            f"times reach {span.stop:g}. All must be in seconds, not milliseconds or samples."
        )


def _with_areas(
    subject: SubjectFolder, path: Path, activity: Activity, *, has_table: bool
) -> pd.DataFrame:
    # What a file means by this column is not on record, so it must not pass for a stated ceiling.
    units = activity.units.rename(columns={"noise_ceiling": "noise_ceiling_in_file"})
    has_area = units["area"] != ""
    if has_area.any():
        if has_table:
            subject.notes.append(f"{path.name} has its own areas, so units.csv is not read.")
        if not has_area.all():
            subject.notes.append(
                f"{path.name}: {np.sum(~has_area):,} of {len(units):,} units have no area, or "
                "electrodes in several, and are left out."
            )
        return units
    if has_table:
        return units.assign(**accepted_units(subject, activity.found))
    subject.notes.append(
        f"{path.name} gives no unit one location, so all are in the area '{ONE_AREA}'. To tell them "
        f"apart, name a column with --area-column: it has {some(activity.columns, 30)}."
    )
    return units.assign(area=ONE_AREA)
