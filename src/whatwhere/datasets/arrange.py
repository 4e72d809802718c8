"""Changes to a data set before it is scored: a response lag, and pooling subjects."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from whatwhere._utils.errors import InputError
from whatwhere.datasets.dataset import Dataset, Recording
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.stats.repeats import repeat_numbers

_STAMP_ROUNDING_SECONDS = 0.0015
"""Matroska stamps frames to the millisecond, so equal frames seem to differ by that much."""


def with_lag(dataset: Dataset, lag: float | str) -> Dataset:
    """Allow for responses that come `lag` after the stimulus: seconds, or text such as "6frames".

    Traces are binned that much later. Otherwise each block of a movie is matched with the frames
    that much earlier, and a block that would start before its clip is left out.
    """
    match = re.fullmatch(r"\s*(-?\d*\.?\d+)\s*(?:(s)|(f|frames?))?\s*", str(lag))
    if not match:
        raise InputError(f"The lag '{lag}' must be in seconds (0.2) or frames (6frames).")
    amount, in_frames = float(match[1]), bool(match[3])
    if amount == 0:
        return dataset
    stimuli: dict[Stimulus, int] = {}
    subjects, shifts, dropped = {}, {}, set()
    for name, subject in dataset.subjects.items():
        if not isinstance(subject, Recording):
            raise InputError(f"A lag needs responses, but {name} has ready matrices.")
        rebinned = subject.time_course is not None and not in_frames
        index = np.full(len(dataset.stimuli) + 1, -1)
        for old in np.unique(subject.stimulus[subject.stimulus >= 0]):
            stimulus = dataset.stimuli[old]
            if not rebinned:
                if stimulus.stop is None:
                    raise InputError(
                        f"A lag needs frame ranges or continuous traces, and {name} has neither."
                    )
                if stimulus.name not in shifts:
                    shifts[stimulus.name] = _frame_shift(stimulus, amount, in_frames)
                start, stop = map(shifts[stimulus.name], (stimulus.start, stimulus.stop))
                stimulus = replace(stimulus, start=start, stop=max(stop, start + 1))
            if stimulus.start < 0:
                dropped.add(old)
            else:
                index[old] = stimuli.setdefault(stimulus, len(stimuli))
        responses = (
            subject.time_course.bin(amount)
            if subject.time_course and rebinned
            else subject.responses
        )
        subjects[name] = replace(subject, stimulus=index[subject.stimulus], responses=responses)
    if not stimuli:
        raise InputError(f"A lag of {lag} is longer than the movie; a bare number is in seconds.")
    ordered = sorted(stimuli, key=Stimulus.sort_key)
    place = np.append(np.argsort([stimuli[stimulus] for stimulus in ordered]), -1)
    note = f"Responses are taken to lag by {amount:g} {'frames' if in_frames else 's'}"
    note += (
        f"; {len(dropped)} blocks would start before their clip and are left out."
        if dropped
        else "."
    )
    return replace(
        dataset,
        stimuli=ordered,
        subjects={name: replace(s, stimulus=place[s.stimulus]) for name, s in subjects.items()},
        notes=(*dataset.notes, note),
    )


def _frame_shift(stimulus: Stimulus, lag: float, in_frames: bool) -> Callable[[int], int]:
    """From a frame's number to that of the frame that began `lag` earlier."""
    rate = 1.0 if in_frames else getattr(stimulus.source, "frame_rate", None)
    if rate:
        return lambda frame: frame - round(lag * rate)
    frames = stimulus.source.frames() if stimulus.source else []
    seconds = np.array([getattr(frame, "seconds", None) for frame in frames], float)
    if not len(seconds) or np.isnan(seconds).any():
        raise InputError(
            f"'{stimulus.name}' has no frame rate; give the lag in frames, as in 6frames."
        )
    if np.ptp(seconds) < _STAMP_ROUNDING_SECONDS:
        return lambda frame: frame - round(lag / round(seconds.mean(), 6))
    # One more frame at each end, as long as the lag, catches the times outside the clip.
    margin = abs(lag) + seconds.max()
    onsets = np.cumsum([-margin, margin, *seconds, margin])
    numbers = np.array([-margin / seconds[0], *range(len(seconds) + 1), len(seconds) + 1])
    return lambda frame: round(
        np.interp(onsets[min(frame, len(seconds)) + 1] - lag, onsets, numbers)
    )


def pooled(dataset: Dataset) -> Dataset:
    """One subject with the units of all. Each one's k-th repeat of a stimulus shares a trial.

    Trials are ordered by their mean place in the subjects' sessions, so that an order of
    presentation which the subjects share is kept.
    """
    recordings = []
    for name, subject in dataset.subjects.items():
        if not isinstance(subject, Recording):
            raise InputError(f"Pooling needs responses, but {name} has ready matrices.")
        recordings.append(subject)
    n_stimuli = len(dataset.stimuli)
    slots = []
    for recording in recordings:
        slot = repeat_numbers(recording.stimulus) * n_stimuli + recording.stimulus
        slots.append(slot[recording.stimulus >= 0])
    trials, trial_numbers = np.unique(np.concatenate(slots), return_inverse=True)
    places = np.concatenate([np.arange(len(slot)) / len(slot) for slot in slots])
    mean_place = np.bincount(trial_numbers, places) / np.bincount(trial_numbers)
    order = np.argsort(mean_place.round(9), kind="stable")
    rows = np.argsort(order)

    blocks = []
    ceilings = []
    areas: dict[str, list[int]] = {}
    offset = 0
    for slot, recording in zip(slots, recordings, strict=True):
        units = np.unique(np.concatenate(list(recording.areas.values())))
        values = recording.responses[:, units]
        block = np.full((len(trials), len(units)), np.nan, values.dtype)
        block[rows[np.searchsorted(trials, slot)]] = values[recording.stimulus >= 0]
        blocks.append(block)
        known = recording.noise_ceiling
        ceilings.append(np.full(len(units), np.nan) if known is None else known[units])
        for area, members in recording.areas.items():
            areas.setdefault(area, []).extend(offset + np.searchsorted(units, members))
        offset += len(units)
    ceiling = np.concatenate(ceilings)
    together = Recording(
        trials[order] % n_stimuli,
        np.hstack(blocks),
        {area: np.array(units) for area, units in areas.items()},
        None if np.isnan(ceiling).all() else ceiling,
    )
    note = f"The units of {len(recordings)} subjects are pooled."
    return replace(dataset, subjects={"pooled": together}, notes=(*dataset.notes, note))
