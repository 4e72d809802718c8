"""Changes to a data set before it is scored: a response lag, and pooling subjects."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from whatwhere._utils.errors import InputError
from whatwhere.datasets.dataset import Dataset, require_recordings
from whatwhere.datasets.presentation import shared_trials
from whatwhere.datasets.recording import Recording
from whatwhere.datasets.stimuli.collect import Stimulus

_STAMP_ROUNDING_SECONDS = 0.0015
"""Matroska stamps frames to the millisecond, so equal frames seem to differ by that much."""


def with_lag(dataset: Dataset, lag: float | str) -> Dataset:
    """Allow for responses that come `lag` after the stimulus: seconds, or text such as "6frames".

    A time course is averaged that much later. Otherwise each block of a movie is matched with the
    frames that much earlier, and a block that would start before its clip is left out.
    """
    amount, in_frames = _parse_lag(lag)
    if amount == 0:
        return dataset
    shift_block = _BlockShifter(amount, in_frames)
    recordings = require_recordings(dataset, "A lag")
    # For each subject, what each stimulus that it saw becomes.
    lagged: dict[str, dict[int, Stimulus]] = {}
    for name, recording in recordings.items():
        seen = {index: dataset.stimuli[index] for index in recording.stimuli_seen().tolist()}
        if recording.time_course and not in_frames:
            start, stop = recording.window_bounds
            recordings[name] = recording.window(start + amount, stop + amount)
            lagged[name] = seen
        elif any(stimulus.stop is None for stimulus in seen.values()):
            raise InputError(
                f"A lag needs frame ranges or continuous traces, and {name} has neither."
            )
        else:
            lagged[name] = {index: shift_block(block) for index, block in seen.items()}

    pairs = [pair for seen in lagged.values() for pair in seen.items()]
    too_early = {index for index, stimulus in pairs if stimulus.start < 0}
    kept = dict.fromkeys(stimulus for _, stimulus in pairs if stimulus.start >= 0)
    if not kept:
        raise InputError(f"A lag of {lag} is longer than the movie; a bare number is in seconds.")
    stimuli = sorted(kept, key=Stimulus.sort_key)
    position_of = {stimulus: position for position, stimulus in enumerate(stimuli)}
    for name, seen in lagged.items():
        new_index = np.full(len(dataset.stimuli), -1)
        new_index[list(seen)] = [position_of.get(stimulus, -1) for stimulus in seen.values()]
        recordings[name] = recordings[name].renumbered(new_index)

    note = f"Responses are taken to lag by {amount:g} {'frames' if in_frames else 's'}"
    if too_early:
        note += f"; {len(too_early)} blocks would start before their clip and are left out"
    return replace(
        dataset, stimuli=stimuli, subjects=recordings, notes=(*dataset.notes, f"{note}.")
    )


def _parse_lag(lag: float | str) -> tuple[float, bool]:
    """The amount, and whether it is in frames."""
    match = re.fullmatch(r"\s*(?P<amount>-?\d*\.?\d+)\s*(s|(?P<frames>f|frames?))?\s*", str(lag))
    if not match:
        raise InputError(f"The lag '{lag}' must be in seconds (0.2) or frames (6frames).")
    return float(match["amount"]), bool(match["frames"])


class _BlockShifter:
    """Moves blocks of movies earlier by a lag, reading each movie's timing once."""

    def __init__(self, lag: float, in_frames: bool) -> None:
        self._lag = lag
        self._in_frames = in_frames
        self._shifts: dict[str, Callable[[int], int]] = {}

    def __call__(self, block: Stimulus) -> Stimulus:
        assert block.stop is not None
        if block.name not in self._shifts:
            self._shifts[block.name] = _frame_shift(block, self._lag, self._in_frames)
        shift = self._shifts[block.name]
        start = shift(block.start)
        return replace(block, start=start, stop=max(shift(block.stop), start + 1))


def _frame_shift(movie: Stimulus, lag: float, in_frames: bool) -> Callable[[int], int]:
    """From a frame's number to that of the frame that began `lag` earlier."""
    rate = 1.0 if in_frames else getattr(movie.source, "frame_rate", None)
    if rate:
        return lambda frame: frame - round(lag * rate)
    frames = movie.source.frames() if movie.source else []
    seconds = np.array([getattr(frame, "seconds", None) for frame in frames], float)
    n_frames = len(seconds)
    if not n_frames or np.isnan(seconds).any():
        raise InputError(
            f"'{movie.name}' has no frame rate; give the lag in frames, as in 6frames."
        )
    if np.ptp(seconds) < _STAMP_ROUNDING_SECONDS:
        return lambda frame: frame - round(lag / round(seconds.mean(), 6))
    # One more frame at each end, as long as the lag, catches the times outside the clip.
    margin = abs(lag) + seconds.max()
    onsets = np.cumsum([-margin, margin, *seconds, margin])
    numbers = np.array([-margin / seconds[0], *range(n_frames + 2)])

    def shift(frame: int) -> int:
        onset = onsets[min(frame, n_frames) + 1]
        return round(np.interp(onset - lag, onsets, numbers))

    return shift


def pooled(dataset: Dataset) -> Dataset:
    """One subject with the units of all. Each one's k-th repeat of a stimulus shares a trial."""
    recordings = list(require_recordings(dataset, "Pooling").values())
    shown = [recording.stimulus for recording in recordings]
    stimulus, rows_by_subject = shared_trials(shown, len(dataset.stimuli))
    blocks = []
    ceilings = []
    unit_tables = []
    areas: dict[str, list[int]] = defaultdict(list)
    n_units = 0
    for recording, rows in zip(recordings, rows_by_subject, strict=True):
        units = np.unique(np.concatenate(list(recording.areas.values())))
        values = recording.responses[:, units]
        block = np.full((len(stimulus), len(units)), np.nan, values.dtype)
        block[rows] = values[recording.stimulus >= 0]
        blocks.append(block)
        stated = recording.noise_ceiling
        ceilings.append(np.full(len(units), np.nan) if stated is None else stated[units])
        unit_tables.append(recording.units.reindex(units))
        for area, members in recording.areas.items():
            areas[area].extend(n_units + np.searchsorted(units, members))
        n_units += len(units)
    ceiling = np.concatenate(ceilings)
    together = Recording(
        stimulus=stimulus,
        responses=np.hstack(blocks),
        areas={area: np.array(units) for area, units in areas.items()},
        noise_ceiling=None if np.isnan(ceiling).all() else ceiling,
        units=pd.concat(unit_tables, ignore_index=True),
    )
    note = f"The units of {len(recordings)} subjects are pooled."
    return replace(dataset, subjects={"pooled": together}, notes=(*dataset.notes, note))
