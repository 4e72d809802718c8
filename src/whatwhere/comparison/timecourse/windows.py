"""The windows of a time course: how wide they are, and which span they cover."""

import math
import numbers
from dataclasses import dataclass

import numpy as np

from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError
from whatwhere.datasets.dataset import Dataset, Recording

DEFAULT_WIDTH = 0.02
_MAX_WINDOWS = 20_000
_MARGIN_SHARE = 0.25
_LEAST_MARGIN_SECONDS = 0.1
_ROUNDING = 1e-3
"""The share of a step or of a sample by which times written with few digits may be off."""
_DECIMALS = 9


@dataclass(frozen=True)
class Windows:
    """Windows of one width, in seconds after onset. Each holds its start and not its stop."""

    starts: FloatArray
    """(n_windows,)"""
    width: float
    step: float

    @property
    def stops(self) -> FloatArray:
        return np.round(self.starts + self.width, _DECIMALS)

    @property
    def centres(self) -> FloatArray:
        return np.round(self.starts + self.width / 2, _DECIMALS)


def choose_windows(
    dataset: Dataset, width: float | None, step: float | None, span: tuple[float, float] | None
) -> Windows:
    """Check the keywords of `timecourse` against the recordings, and fill in their defaults."""
    courses = _time_courses(dataset)
    sample = max(getattr(course, "sample_seconds", None) or 0.0 for course in courses)
    if width is None:
        width = max(DEFAULT_WIDTH, round(sample, _DECIMALS))
    step = width if step is None else step
    _require_duration("width", width)
    _require_duration("step", step)
    if width < sample * (1 - _ROUNDING):
        raise InputError(
            f"Windows of {width:g} s would miss samples: {dataset.name} has one every "
            f"{sample:.4g} s. Give a width of at least that, or leave the width out."
        )

    recorded = _recorded_span(courses)
    if span is None:
        first, last = recorded or _around_presentation(dataset, width)
        # The onset is an edge, so that no window of the baseline reaches past it. Where the samples
        # miss the onset, the first one after it is.
        edge = 0.0
        if recorded and sample:
            edge = first + sample * math.ceil(-first / sample - _ROUNDING)
            edge = edge if edge > _ROUNDING * sample else 0.0
        first = edge + step * math.ceil((first - edge) / step - _ROUNDING)
    else:
        first, last = _checked_span(dataset, span, recorded, sample)

    n_windows = math.floor((last - first - width) / step + _ROUNDING) + 1
    if n_windows < 1:
        raise InputError(
            f"No window of {width:g} s fits from {first:g} to {last:g} s after onset. The width "
            "and the step are in seconds, not milliseconds."
        )
    if n_windows > _MAX_WINDOWS:
        raise InputError(
            f"A step of {step:g} s makes {n_windows:,} windows from {first:g} to {last:g} s, and "
            f"{_MAX_WINDOWS:,} is the most. Give a longer step or a shorter span."
        )
    # Adding zero turns -0.0 into 0.0.
    starts = np.round(first + step * np.arange(n_windows), _DECIMALS) + 0.0
    return Windows(starts, float(width), float(step))


def _time_courses(dataset: Dataset) -> list[object]:
    courses: list[object] = []
    for name, subject in dataset.subjects.items():
        if not isinstance(subject, Recording):
            courses += subject.time_courses().values()
        elif subject.time_course is None:
            raise InputError(
                f"A time course needs spikes, traces, epochs or matrices over time, but {name} has "
                "one response a trial. Use `compare`, or choose other subjects."
            )
        else:
            courses.append(subject.time_course)
    return courses


def _require_duration(name: str, seconds: object) -> None:
    if not (isinstance(seconds, numbers.Real) and 0 < float(seconds) < math.inf):
        raise InputError(f"The {name} must be a positive number of seconds, not {seconds!r}.")


def _recorded_span(courses: list[object]) -> tuple[float, float] | None:
    """The times that all epochs hold. None if the recordings are continuous."""
    epochs = [span for course in courses if (span := getattr(course, "span", None))]
    if not epochs:
        return None
    return max(first for first, _ in epochs), min(last for _, last in epochs)


def _around_presentation(dataset: Dataset, width: float) -> tuple[float, float]:
    """From a little before onset to a little after the usual end of a presentation."""
    durations = []
    for subject in dataset.subjects.values():
        assert isinstance(subject, Recording)
        column = "duration" if "duration" in subject.trials else "window_stop"
        durations.append(subject.trials[column][subject.stimulus >= 0].median())
    duration = float(np.nanmax(durations))
    # A wide margin is no reason to take milliseconds for seconds.
    margin = max(_MARGIN_SHARE * duration, _LEAST_MARGIN_SECONDS, min(width, duration))
    return -margin, duration + margin


def _checked_span(
    dataset: Dataset, span: tuple[float, float], recorded: tuple[float, float] | None, sample: float
) -> tuple[float, float]:
    are_two_numbers = np.shape(span) == (2,) and all(isinstance(t, numbers.Real) for t in span)
    if not (are_two_numbers and -math.inf < span[0] < span[1] < math.inf):
        raise InputError(
            f"The span must be a start and a later stop in seconds, as in (-0.1, 0.5), not {span!r}."
        )
    first, last = span
    if recorded is None:
        # This refuses a span that reaches far beyond the trials.
        dataset.window(first, last)
    elif first < recorded[0] - sample or last > recorded[1] + sample:
        raise InputError(
            f"The span from {first:g} to {last:g} s reaches beyond the epochs, which run from "
            f"{recorded[0]:g} to {recorded[1]:g} s after onset. Give one within them, in seconds."
        )
    return first, last
