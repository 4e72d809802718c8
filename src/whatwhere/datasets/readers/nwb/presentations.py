"""What an NWB file says was shown when: by a table of intervals, or by a series of presentations."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._io.labels import label_name
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.presentation import CLOCKS
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.readers.folder.trial_times import offset_column
from whatwhere.datasets.readers.nwb import images
from whatwhere.datasets.readers.nwb.files import (
    LackingError,
    all_of,
    column_texts,
    is_a,
    plain_columns,
)
from whatwhere.datasets.readers.nwb.series import (
    SAME_ONSET_SECONDS,
    frame_numbers,
    from_series,
    presented_images,
    table_with_onsets_of,
)
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.datasets.traces import until_next_onset

_NAMED_LIKE_ONSET = re.compile(
    r"((vis|visual)_?)?(stim|stimulus|image|movie)_?(on(?!e)|start).*|onset.*"
)
_SLACK_SECONDS = 1.0
"""By so much a measured onset may lie outside the trial that the stimulus program logged."""


@dataclass(frozen=True)
class Presentations:
    """A session's trials, by onset."""

    shown: list[Stimulus | None]
    trials: pd.DataFrame
    """With `onset`, `window_start` and `window_stop`."""

    @property
    def onsets(self) -> FloatArray:
        return self.trials["onset"].to_numpy()

    @property
    def durations(self) -> FloatArray:
        return self.trials["window_stop"].to_numpy()


def read_presentations(subject: SubjectFolder, path: Path, nwb: Any) -> Presentations:
    """From the one table or series that tells stimuli, or the one that the option names."""
    tables = [each for each in all_of(nwb, "TimeIntervals") if each.name != "invalid_times"]
    tables = [table for table in tables if len(table)]
    series = [each for each in nwb.stimulus.values() if is_a(each, "IndexSeries", "ImageSeries")]
    chosen = _choose(subject, path, tables, series)
    if is_a(chosen, "TimeIntervals"):
        origin = f"The table '{chosen.name}' of {path}"
        shown, trials = _from_table(subject, path, nwb, chosen, series, origin)
    else:
        origin = f"The series '{chosen.name}' of {path}"
        shown, trials = from_series(subject, path, chosen, tables, origin)
    return _in_order(subject, path, shown, trials, origin)


def _choose(subject: SubjectFolder, path: Path, tables: list[Any], series: list[Any]) -> Any:
    options = subject.options
    held = "; ".join(
        [f"the table {table.name} ({some(table.colnames, 30)})" for table in tables]
        + [f"the series {each.name}" for each in series]
    )
    if options.trials_table:
        named = [each for each in [*tables, *series] if each.name == options.trials_table]
        if not named:
            raise LackingError(
                f"{path} has no '{options.trials_table}', but {held or 'no trials'}."
            )
        return named[0]

    column = options.stimulus_column or "stimulus"
    fitting = [table for table in tables if label_name(column) in map(label_name, table.colnames)]
    if not options.stimulus_column:
        # Images in a series of their own may be a mask or a background while a table has the trials.
        has_trials = any(table.name != "epochs" for table in tables)
        usable = [each for each in series if is_a(each, "IndexSeries") or not has_trials]
        fitting += [each for each in usable if not table_with_onsets_of(each, fitting, path)]
    if len(fitting) > 1:
        raise InputError(
            f"{path} tells stimuli in each of {some((each.name for each in fitting), 30)}. Name the "
            "one to read with --trials-table (in Python, trials_table=)."
        )
    if fitting:
        return fitting[0]
    if not series and all(table.name == "epochs" for table in tables):
        raise LackingError(
            f"{path} has no trials: nothing in it tells which stimulus was shown when"
            f"{f', and it has only {held}' if held else ''}. Put a trials.csv with the columns "
            "stimulus and onset beside it."
        )
    raise LackingError(
        f"{path} has no trials with a column '{column}', but {held}. Name the column that holds "
        "the stimulus with --stimulus-column (in Python, stimulus_column=)"
        f"{', or a series with --trials-table' if series else ''}."
    )


def _from_table(
    subject: SubjectFolder, path: Path, nwb: Any, table: Any, series: list[Any], origin: str
) -> tuple[list[Stimulus | None], pd.DataFrame]:
    column = subject.column_name("stimulus", table.colnames, origin)
    trials = plain_columns(table)
    onset_column = _onset_column(subject, trials, origin)
    trials["onset"] = trials[onset_column].astype(float)
    stop_column, durations = _durations(trials)
    trials["window_stop"] = durations
    subject.understood.append(
        f"{len(trials):,} trials come from the table '{table.name}' of {path.name}: the stimulus from "
        f"'{column}', and the window from '{onset_column}' to '{stop_column}'."
    )
    ids = column_texts(table, column, origin)
    blanks = {
        text for text in set(ids) if text.lower() == "nan" or subject.catalogue.is_blank(text)
    }
    rows = [row for row, text in enumerate(ids) if text not in blanks]
    if not rows:
        raise InputError(f"{origin} names no stimulus in its column '{column}'.")
    matching_series = [each for each in series if table_with_onsets_of(each, [table], path)]
    stimuli = _stimuli_of_rows(subject, path, nwb, ids, rows, matching_series, origin)
    shown: list[Stimulus | None] = [None] * len(ids)
    for row, stimulus in zip(rows, stimuli, strict=True):
        shown[row] = stimulus
    if {"start_frame", "stop_frame"} <= set(trials):
        shown = _with_frame_ranges(shown, trials, origin)
    return shown, trials.drop(columns=[column, "stimulus"], errors="ignore")


def _durations(trials: pd.DataFrame) -> tuple[str, pd.Series]:
    """The column in which the windows stop, and their lengths. A trial may outlast its stimulus."""
    latest = trials["stop_time"].fillna(np.inf).to_numpy() - SAME_ONSET_SECONDS
    others = trials.drop(columns="stop_time")
    column = offset_column(others, trials["onset"].to_numpy(), latest)
    if column is None:
        return "stop_time", trials["stop_time"] - trials["onset"]
    durations = trials[column] - trials["onset"]
    return column, durations.fillna(durations.median())


def _stimuli_of_rows(
    subject: SubjectFolder,
    path: Path,
    nwb: Any,
    ids: list[str],
    rows: list[int],
    matching_series: list[Any],
    origin: str,
) -> list[Stimulus | None]:
    """From the folder of stimuli; or else from the file, by name or by a series of the same trials."""
    named = [ids[row] for row in rows]
    catalogue = subject.catalogue
    is_in_folder = (catalogue.files.index.find(list(dict.fromkeys(named)), origin) >= 0).any()
    if subject.options.stimuli or is_in_folder:
        return subject.stimuli_of(named, origin)
    if len(matching_series) == 1 and presented_images(matching_series[0]) is not None:
        frames = images.frames_of(presented_images(matching_series[0]), path)
        numbers = frame_numbers(matching_series[0])[rows]
        # The series says which picture was on the screen, whatever the table calls it.
        if ((numbers >= 0) & (numbers < len(frames))).all():
            return images.as_stimuli(subject, path, [frames[n] for n in numbers], origin)
    held = images.named_templates(nwb, path)
    templates = images.find_templates(held, named, origin) if held else None
    if templates:
        return images.as_stimuli(subject, path, templates, origin)
    if held:
        subject.notes.append(
            f"{path.name} holds the stimuli {some(held, 3)}, but its trials name others, such as "
            f"'{named[0]}'. Give a folder of files with those names, with --stimuli."
        )
    return subject.stimuli_of(named, origin)


def _with_frame_ranges(
    shown: list[Stimulus | None], trials: pd.DataFrame, origin: str
) -> list[Stimulus | None]:
    ranges = trials[["start_frame", "stop_frame"]].to_numpy(float)
    blocks: list[Stimulus | None] = []
    for stimulus, (start, stop) in zip(shown, ranges, strict=True):
        if stimulus and not 0 <= start < stop:
            raise InputError(
                f"{origin} has a start_frame of {start:g} with a stop_frame of {stop:g}; it must be "
                "0 or more, and below that."
            )
        blocks.append(stimulus and replace(stimulus, start=int(start), stop=int(stop)))
    return blocks


def _onset_column(subject: SubjectFolder, trials: pd.DataFrame, origin: str) -> str:
    """A trial often begins with fixation, and another column then has the stimulus's onset."""
    numbers = trials.select_dtypes("number")
    chosen = subject.options.onset_column
    if chosen:
        spelled = {label_name(name): name for name in numbers}
        if label_name(chosen) not in spelled:
            raise InputError(
                f"{origin} has no column of numbers '{chosen}', but {some(numbers, 30)}."
            )
        _require_within_trials(trials, spelled[label_name(chosen)], origin)
        return spelled[label_name(chosen)]
    for name in numbers:
        is_inside = numbers[name].between(
            trials["start_time"] + SAME_ONSET_SECONDS, trials["stop_time"]
        )
        if _NAMED_LIKE_ONSET.fullmatch(label_name(name)) and is_inside.mean() > 0.5:
            raise InputError(
                f"{origin} has '{name}', which falls after each start_time. Say which is the "
                f"stimulus's onset: --onset-column {name} or --onset-column start_time (in Python, "
                "onset_column=)."
            )
    return "start_time"


def _require_within_trials(trials: pd.DataFrame, column: str, origin: str) -> None:
    """Many labs count a trial's events from its start, or in milliseconds."""
    timed = trials.dropna(subset=[column, "start_time"])
    onsets = timed[column]
    stops = timed["stop_time"].fillna(np.inf)
    is_near = onsets.between(timed["start_time"] - _SLACK_SECONDS, stops + _SLACK_SECONDS)
    if is_near.mean() < 0.5:
        raise InputError(
            f"{origin} has times from {onsets.min():g} to {onsets.max():g} in '{column}', which lie "
            "outside their trials. Onsets must be in seconds, on the clock of start_time. If the "
            "stimulus comes a fixed time after that, give --onset-column start_time and a --window."
        )


def _in_order(
    subject: SubjectFolder,
    path: Path,
    shown: list[Stimulus | None],
    trials: pd.DataFrame,
    origin: str,
) -> Presentations:
    """Trials without an onset are dropped, and those without a stop last until the next."""
    timed = trials[np.isfinite(trials["onset"])].sort_values("onset", kind="stable")
    if timed.empty:
        raise InputError(f"{origin} has no whole trial with an onset.")
    if len(timed) < len(trials):
        subject.notes.append(
            f"{path.name}: {len(trials) - len(timed):,} trials have no onset and are left out."
        )
    onsets = timed["onset"].to_numpy()
    repeated = onsets[1:][np.diff(onsets) == 0]
    if len(repeated):
        raise InputError(
            f"{origin} has several trials that begin at {some(np.unique(repeated), 3)} s. Each needs "
            "one row; if another column has their onsets, name it with --onset-column."
        )
    durations = timed["window_stop"].to_numpy(float)
    if (durations < 0).any():
        raise InputError(
            f"{origin} has a trial that stops before its onset, {onsets[durations < 0][0]:g} s."
        )
    has_stop = np.isfinite(durations) & (durations > 0)
    durations = np.where(has_stop, durations, until_next_onset(onsets))
    if np.isnan(durations).any():
        raise InputError(f"{origin} has only one trial, and no time at which it stops.")
    # All times of a file are on one clock. A "run" that is not a stretch of it means something else.
    others = [name for name in CLOCKS if name in timed and not _is_in_stretches(timed[name])]
    timed = timed.rename(columns={name: f"{name}_in_file" for name in others})
    return Presentations(
        [shown[row] for row in timed.index],
        timed.assign(window_start=0.0, window_stop=durations).reset_index(drop=True),
    )


def _is_in_stretches(column: pd.Series) -> bool:
    codes, _ = pd.factorize(column)
    return bool((np.diff(codes) >= 0).all())
