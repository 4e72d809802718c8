"""Trials from a series of presentations: an IndexSeries, or an ImageSeries of what was shown."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.readers.nwb import images
from whatwhere.datasets.readers.nwb.files import (
    is_a,
    plain_columns,
    sample_times,
)
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.datasets.traces import until_next_onset

SAME_ONSET_SECONDS = 1e-3
_SLOWEST_MOVIE_FRAME_SECONDS = 0.11


def _series_onsets(series: Any, path: Path) -> FloatArray:
    n_shown = len(series.data)
    if is_a(series, "ImageSeries") and series.external_file is not None:
        n_shown = len(series.external_file)
    return sample_times(series, n_shown, f"The series '{series.name}' of {path}")


def table_with_onsets_of(series: Any, tables: list[Any], path: Path) -> Any:
    """The table whose rows begin at the series' onsets: both tell of the same trials."""
    for table in tables:
        if is_a(series, "IndexSeries") and len(table) == len(series.data):
            distances = np.abs(table["start_time"].data[:] - _series_onsets(series, path))
            if (distances < SAME_ONSET_SECONDS).all():
                return table
    return None


def presented_images(series: Any) -> Any:
    """The container whose images a series presents, or None."""
    if is_a(series, "ImageSeries"):
        return series
    return series.indexed_timeseries if series.indexed_images is None else series.indexed_images


def frame_numbers(series: Any) -> IntArray:
    """(n_presentations,) which image an IndexSeries shows each time, counted from 0."""
    return np.asarray(series.data[:], np.int64)


def from_series(
    subject: SubjectFolder, path: Path, series: Any, tables: list[Any], origin: str
) -> tuple[list[Stimulus | None], pd.DataFrame]:
    """Each trial's stimulus, and the table of trials."""
    container = presented_images(series)
    if container is None:
        raise InputError(f"{origin} is linked to no images; choose a table with --trials-table.")
    frames = images.frames_of(container, path)
    onsets = _series_onsets(series, path)
    numbers = np.arange(len(frames)) if container is series else frame_numbers(series)
    is_frame = (numbers >= 0) & (numbers < len(frames))
    unknown = [
        str(n) for n in np.unique(numbers[~is_frame]) if not subject.catalogue.is_blank(str(n))
    ]
    if unknown:
        raise InputError(
            f"{origin} presents the images {some(unknown)}, but '{container.name}' has only "
            f"{len(frames):,}, counted from 0. If a number stands for no stimulus, name it with --blank."
        )
    table = table_with_onsets_of(series, tables, path)
    trials = pd.DataFrame(index=range(len(onsets))) if table is None else plain_columns(table)
    trials["onset"] = onsets
    trials["window_stop"] = np.nan if table is None else trials["stop_time"] - onsets
    until = "the next onset" if table is None else f"the stop_time of '{table.name}'"
    subject.understood.append(
        f"{len(trials):,} presentations of '{container.name}' come from the series '{series.name}' "
        f"of {path.name}, each lasting until {until}."
    )
    numbers = np.where(is_frame, numbers, -1)
    if _is_movie(numbers, onsets) or (subject.options.block_frames and container is not series):
        return _movie_blocks(subject, path, container, numbers, onsets, origin)
    stimuli = iter(images.as_stimuli(subject, path, [frames[n] for n in numbers[is_frame]], origin))
    return [next(stimuli) if is_shown else None for is_shown in is_frame], trials


def _is_movie(numbers: IntArray, onsets: FloatArray) -> bool:
    if len(numbers) < 2:
        return False
    is_quick = np.median(np.diff(onsets)) < _SLOWEST_MOVIE_FRAME_SECONDS
    return bool(is_quick and np.isin(np.diff(numbers), (0, 1)).mean() > 0.8)


def _movie_blocks(
    subject: SubjectFolder,
    path: Path,
    movie: Any,
    numbers: IntArray,
    onsets: FloatArray,
    origin: str,
) -> tuple[list[Stimulus | None], pd.DataFrame]:
    """A trial is a block of frames that was shown whole. Blocks keep the statistics for movies."""
    size = subject.options.block_frames
    if not size:
        raise InputError(
            f"{origin} presents a movie frame by frame. Say how many frames make one stimulus, as in "
            "--block-frames 15 (in Python, block_frames=15)."
        )
    frames = images.frames_of(movie, path)
    if not all(frame.frames for frame in frames):
        raise InputError(f"{origin} presents external files, which cannot be joined into blocks.")
    is_new_frame = np.diff(numbers, prepend=-2) != 0
    rate = 1 / np.median(np.diff(onsets[is_new_frame]))
    # Rounded, so that sessions with slightly different clocks agree on the movie.
    clip = images.as_clip(movie.name, frames, float(f"{rate:.3g}"))
    whole = images.as_stimuli(subject, path, [clip], origin)[0]
    assert whole

    blocks = numbers // size
    begins = (np.diff(blocks, prepend=-2) != 0) | (np.diff(numbers, prepend=-1) < 0)
    first = np.flatnonzero(begins)
    last = np.append(first[1:], len(numbers)) - 1
    is_whole = (
        (numbers[first] % size == 0) & (numbers[last] % size == size - 1) & (blocks[first] >= 0)
    )
    first = first[is_whole]
    ends = (onsets + until_next_onset(onsets))[last[is_whole]]
    starts = numbers[first].tolist()
    subject.understood.append(f"They are cut into {len(first):,} blocks of {size} frames.")
    trials = pd.DataFrame({"onset": onsets[first], "window_stop": ends - onsets[first]})
    return [replace(whole, start=start, stop=start + size) for start in starts], trials
