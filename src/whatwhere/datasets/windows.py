"""Response windows: describing them, and refusing one that cannot be meant."""

from collections.abc import Mapping

import numpy as np

from whatwhere._utils.errors import InputError
from whatwhere.datasets.recording import Matrices, Recording
from whatwhere.datasets.traces import SLOWEST_RESPONSE_SECONDS, until_next_onset


def describe_windows(subjects: Mapping[str, Recording | Matrices]) -> list[str]:
    """For `Dataset.understood`: a line on each subject that has a time course."""
    return [
        f"{name}: {subject.time_course.describe(*subject.window_bounds)}"
        for name, subject in subjects.items()
        if isinstance(subject, Recording) and subject.time_course
    ]


def windowed_subject(
    name: str, recording: Recording | Matrices, start: float, stop: float
) -> Recording | Matrices:
    """`Recording.window`, refusing a window that cannot be meant."""
    if isinstance(recording, Recording) and recording.time_course is None:
        raise InputError(
            f"A window needs a time course, but {name} has one response a trial. Leave the window "
            "out, or give continuous traces with their times.csv."
        )
    usual_gap = 0.0
    if isinstance(recording, Recording) and "onset" in recording.trials:
        usual_gap = np.median(until_next_onset(recording.trials["onset"].to_numpy(float)))
    if max(abs(start), abs(stop)) > max(SLOWEST_RESPONSE_SECONDS, 3 * usual_gap):
        raise InputError(
            f"The window from {start:g} to {stop:g} s reaches far beyond the trials of {name}. It "
            "must be in seconds after each onset, not milliseconds."
        )
    if isinstance(recording, Recording):
        _require_within_epochs(name, recording, start, stop)
    windowed = recording.window(start, stop)
    if isinstance(windowed, Matrices):
        return windowed
    responses = windowed.responses
    if isinstance(responses, np.ndarray) and np.isnan(responses).all(axis=1).mean() > 0.5:
        raise InputError(
            f"Most trials of {name} hold no sample from {start:g} to {stop:g} s after their onset; "
            "widen the window if it falls between frames, or keep it within the time that was observed."
        )
    return windowed


def _require_within_epochs(name: str, recording: Recording, start: float, stop: float) -> None:
    """Otherwise a report would state a longer window than was averaged."""
    span = getattr(recording.time_course, "span", None)
    slack = getattr(recording.time_course, "sample_seconds", None) or 0.0
    if span and (start < span[0] - slack or stop > span[1] + slack):
        raise InputError(
            f"The window from {start:g} to {stop:g} s reaches beyond the epochs of {name}, which "
            f"run from {span[0]:g} to {span[1]:g} s after onset. Give one within them."
        )
