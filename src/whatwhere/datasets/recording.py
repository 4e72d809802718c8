"""What was recorded of one subject: trials of responses, or ready similarity matrices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np
import pandas as pd

from whatwhere._storage.hashing import digest
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError
from whatwhere.datasets.space import Space as Space

type Seconds = float | FloatArray
"""A time after each trial's onset: one for all trials, or (n_trials,)."""

_ROUNDING_SAMPLES = 1e-3
"""A window's edge, written with few digits, must not lose the time that it falls on."""
_VALUES_AT_ONCE = 1 << 22


class Responses(Protocol):
    """(n_trials, n_units), read as ``responses[:, units]``: an array, or a file with a `digest`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: tuple[slice, IntArray], /) -> FloatArray: ...


class TimeCourse(Protocol):
    """Activity around each trial's onset: traces, spikes or epochs. It may stay in its file."""

    def mean(self, start: Seconds, stop: Seconds) -> Responses:
        """(n_trials, n_units) the mean from `start` up to `stop`; NaN where nothing was recorded."""

    def describe(self, start: Seconds, stop: Seconds) -> str:
        """A sentence for `check`: how long these windows are, and how much they cover."""


@dataclass(frozen=True)
class Recording:
    """One subject's trials, in the order of presentation."""

    stimulus: IntArray
    """(n_trials,) indices into the data set's stimuli; -1 leaves a trial out."""
    responses: Responses
    """(n_trials, n_units); NaN marks what was not recorded."""
    areas: Mapping[str, IntArray]
    """The units of each area that is scored. Areas may overlap."""
    noise_ceiling: FloatArray | None = None
    """(n_units,) the share of variance that can be explained; NaN where it is not stated."""
    snr: FloatArray | None = None
    """(n_units,) signal deviation over noise deviation, where the data set states it."""
    space: Space | None = None
    trials: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row for each trial, with whatever is known: `onset` (seconds), `run`, `session` ...

    With a time course, `window_start` and `window_stop` bound the responses, in seconds after onset.
    """
    units: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row for each unit: `area` (the first, if it is in several), and if known `x`, `y`, `z` ..."""
    time_course: TimeCourse | None = None
    """What the responses were averaged from."""

    def __post_init__(self) -> None:
        """A reader that knows nothing more of its trials or units need not make their tables."""
        if self.trials.columns.empty:
            object.__setattr__(self, "trials", pd.DataFrame(index=range(len(self.stimulus))))
        if self.units.columns.empty:
            object.__setattr__(self, "units", self._default_units())

    def _default_units(self) -> pd.DataFrame:
        area_of_unit = np.full(self.responses.shape[1], "", object)
        for area, units in reversed(list(self.areas.items())):
            area_of_unit[units] = area
        table = pd.DataFrame({"area": area_of_unit})
        if self.space and self.space.affine is not None:
            voxels = np.column_stack(np.unravel_index(self.space.index, self.space.shape))
            table[["x", "y", "z"]] = voxels @ self.space.affine[:3, :3].T + self.space.affine[:3, 3]
        return table

    @property
    def window_bounds(self) -> tuple[FloatArray, FloatArray]:
        """(n_trials,) twice: the responses' start and stop, of a recording with a time course."""
        return self.trials["window_start"].to_numpy(), self.trials["window_stop"].to_numpy()

    def window(self, start: Seconds, stop: Seconds) -> Self:
        """The same trials, with responses averaged from `start` to `stop` seconds after onset."""
        if self.time_course is None:
            raise InputError("A window needs a time course, and these responses have none.")
        return replace(
            self,
            responses=self.time_course.mean(start, stop),
            trials=self.trials.assign(window_start=start, window_stop=stop),
        )

    def renumbered(self, new_index: IntArray) -> Self:
        """For another list of stimuli, where stimulus i is at `new_index[i]`, or -1 if it is gone."""
        return replace(self, stimulus=np.append(new_index, -1)[self.stimulus])

    def stimuli_seen(self) -> IntArray:
        return np.unique(self.stimulus[self.stimulus >= 0])


class MatricesOverTime(Protocol):
    """(n_times, n, n) similarities: an array, or a file that is read a few times at once."""

    def __getitem__(self, times: slice, /) -> FloatArray: ...


@dataclass(frozen=True)
class MatrixCourse:
    """One area's similarity matrix at each time after onset."""

    values: MatricesOverTime
    times: FloatArray
    """(n_times,) rising, in seconds."""
    order: IntArray
    """(n,) the stored row of each of the matrix's rows."""

    @property
    def sample_seconds(self) -> float:
        return float(np.median(np.diff(self.times)))

    @property
    def span(self) -> tuple[float, float]:
        """The window that holds every time."""
        return float(self.times[0]), float(self.times[-1]) + self.sample_seconds

    def mean(self, start: float, stop: float) -> FloatArray:
        """(n, n) the mean from `start` up to `stop`, passing over NaN."""
        bounds = np.array([start, stop]) - _ROUNDING_SAMPLES * self.sample_seconds
        first, after = np.searchsorted(self.times, bounds).tolist()
        if first >= after:
            raise InputError(
                f"No matrix lies in the window from {start:g} to {stop:g} s. Their times run from "
                f"{self.times[0]:g} to {self.times[-1]:g} s, one every {self.sample_seconds:.3g} s."
            )
        n_stored = int(self.order.max()) + 1
        total = np.zeros((n_stored, n_stored))
        n_recorded = np.zeros_like(total)
        step = max(1, _VALUES_AT_ONCE // total.size)
        for time in range(first, after, step):
            matrices = self.values[time : min(time + step, after)][:, :n_stored, :n_stored]
            total += np.nansum(matrices, axis=0, dtype=np.float64)
            n_recorded += (~np.isnan(matrices)).sum(axis=0)
        with np.errstate(invalid="ignore"):
            return (total / n_recorded)[np.ix_(self.order, self.order)]


@dataclass(frozen=True)
class Matrix:
    """One area's similarity matrix."""

    stimuli: IntArray
    """(n,) rising indices into the data set's stimuli."""
    similarity: FloatArray
    """(n, n); larger is more alike, and NaN marks a pair that is missing."""
    time_course: MatrixCourse | None = None
    """What the matrix was averaged from."""
    window: tuple[float, float] | None = None
    """The start and stop of that average, in seconds after onset."""

    def renumbered(self, new_index: IntArray) -> Matrix:
        stimuli = new_index[self.stimuli]
        if (np.diff(stimuli, prepend=-1) > 0).all():
            return replace(self, stimuli=stimuli)
        order = np.argsort(stimuli)[np.count_nonzero(stimuli < 0) :]
        course = self.time_course
        if course:
            course = replace(course, order=course.order[order])
        return Matrix(stimuli[order], self.similarity[np.ix_(order, order)], course, self.window)


@dataclass(frozen=True)
class Matrices:
    """One subject's ready similarity matrices."""

    areas: Mapping[str, Matrix]

    def renumbered(self, new_index: IntArray) -> Matrices:
        """For another list of stimuli, where stimulus i is at `new_index[i]`, or -1 if it is gone."""
        areas = {area: matrix.renumbered(new_index) for area, matrix in self.areas.items()}
        return Matrices({area: matrix for area, matrix in areas.items() if len(matrix.stimuli)})

    def stimuli_seen(self) -> IntArray:
        return np.unique(np.concatenate([matrix.stimuli for matrix in self.areas.values()]))

    def time_courses(self) -> dict[str, MatrixCourse]:
        """Each area's matrices over time. An area with only one matrix is refused."""
        courses = {}
        for area, matrix in self.areas.items():
            if matrix.time_course is None:
                raise InputError(
                    f"A window needs a time course, but {area} has one ready matrix. Leave the "
                    "window out, choose other areas with --areas, or stack matrices over time."
                )
            courses[area] = matrix.time_course
        return courses

    def window(self, start: float, stop: float) -> Matrices:
        """The same areas, with matrices averaged from `start` to `stop` seconds after onset."""
        return Matrices(
            {
                area: Matrix(
                    self.areas[area].stimuli, course.mean(start, stop), course, (start, stop)
                )
                for area, course in self.time_courses().items()
            }
        )


def responses_digest(responses: Responses) -> str:
    """A digest of the responses' content."""
    if isinstance(responses, np.ndarray):
        return digest(responses)
    return responses.digest  # type: ignore[attr-defined]


def units_by_area(areas: Sequence[str]) -> dict[str, IntArray]:
    """From each unit's area to each area's units. A unit whose area is empty belongs to none."""
    labels = np.asarray(areas, str)
    return {str(area): np.flatnonzero(labels == area) for area in dict.fromkeys(labels) if area}
