"""A data set: stimuli, and what each subject's areas did in response."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np

from whatwhere.arrays import FloatArray, IntArray
from whatwhere.datasets.stimuli import InMemory, Stimulus, as_stimuli
from whatwhere.datasets.traces import Traces
from whatwhere.errors import InputError, require_known
from whatwhere.storage.hashing import digest


class Responses(Protocol):
    """(n_trials, n_units), read as ``responses[:, units]``: an array, or a large file."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: tuple[slice, IntArray], /) -> FloatArray: ...


@dataclass(frozen=True)
class Space:
    """Where each unit lies: in a volume, or on fsaverage's surface."""

    index: IntArray
    """(n_units,) into the flattened `shape`."""
    shape: tuple[int, ...]
    """(X, Y, Z); or (2, n_vertices), the left hemisphere first."""
    outline: IntArray
    """(n_units,) the number of each unit's stream, for drawing borders; 0 for none."""
    affine: FloatArray | None = None


def responses_digest(responses: Responses) -> str:
    """Of an array's content. Responses that are read from files have a `digest` of their own."""
    return digest(responses) if isinstance(responses, np.ndarray) else responses.digest  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Recording:
    """One subject's trials."""

    stimulus: IntArray
    """(n_trials,) indices into the data set's stimuli; -1 leaves a trial out."""
    responses: Responses
    """NaN marks what was not recorded."""
    areas: Mapping[str, IntArray]
    """The units of each area. Areas may overlap."""
    noise_ceiling: FloatArray | None = None
    """(n_units,) the share of variance that can be explained, where the data set states it."""
    traces: Traces | None = None
    """What `responses` was binned from."""
    snr: FloatArray | None = None
    """(n_units,) signal deviation over noise deviation, where the data set states it."""
    space: Space | None = None


@dataclass(frozen=True)
class Matrix:
    stimuli: IntArray
    """(n,) rising indices into the data set's stimuli."""
    similarity: FloatArray
    """(n, n); larger is more alike."""


@dataclass(frozen=True)
class Matrices:
    """One subject's ready similarity matrices."""

    areas: Mapping[str, Matrix]


@dataclass(frozen=True, repr=False)
class Dataset:
    """Made by `load_dataset` or `Dataset.from_arrays`."""

    name: str
    stimuli: Sequence[Stimulus]
    subjects: Mapping[str, Recording | Matrices]
    streams: Mapping[str, str] = field(default_factory=dict)
    """The stream of each area that has one: "ventral", "dorsal", or any other name."""
    hierarchy: Mapping[str, float] = field(default_factory=dict)
    simulated: bool = False
    method: str = "rsa"
    """What `compare` uses unless told otherwise."""
    citations: Sequence[str] = ()
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        return (
            f"Dataset({self.name!r}, {len(self.stimuli):,} stimuli, "
            f"subjects={list(self.subjects)}, areas={self.areas})"
        )

    @property
    def areas(self) -> list[str]:
        """Those with a stream first, in the order that they were listed."""
        present = {area: None for subject in self.subjects.values() for area in subject.areas}
        return [area for area in {**self.streams, **present} if area in present]

    def select(
        self, subjects: Sequence[str] | None = None, areas: Sequence[str] | None = None
    ) -> Self:
        """Only these subjects and areas."""
        subjects, areas = ([x] if isinstance(x, str) else x for x in (subjects, areas))
        for name in subjects or ():
            require_known("subject", name, self.subjects)
        chosen = replace(
            self, subjects={n: s for n, s in self.subjects.items() if not subjects or n in subjects}
        )
        for name in areas or ():
            require_known("area", name, chosen.areas)
        kept = {}
        for name, subject in chosen.subjects.items():
            own: dict[str, Any] = {
                a: v for a, v in subject.areas.items() if not areas or a in areas
            }
            if own:
                kept[name] = replace(subject, areas=own)  # type: ignore[arg-type]
        return replace(self, subjects=kept).without_unused_stimuli()

    def without_unused_stimuli(self) -> Self:
        used = np.zeros(len(self.stimuli) + 1, bool)
        for subject in self.subjects.values():
            if isinstance(subject, Recording):
                used[subject.stimulus] = True
            else:
                used[np.concatenate([matrix.stimuli for matrix in subject.areas.values()])] = True
        used[-1] = False
        index = np.where(used, np.cumsum(used) - 1, -1)
        subjects = {
            name: replace(subject, stimulus=index[subject.stimulus])
            if isinstance(subject, Recording)
            else Matrices(
                {a: replace(m, stimuli=index[m.stimuli]) for a, m in subject.areas.items()}
            )
            for name, subject in self.subjects.items()
        }
        return replace(
            self,
            subjects=subjects,
            stimuli=[self.stimuli[i] for i in np.flatnonzero(used).tolist()],
        )

    @classmethod
    def from_arrays(
        cls,
        stimuli: Any,
        responses: Any,
        *,
        areas: Any = "all",
        trials: Any = None,
        streams: Mapping[str, str] | None = None,
        block_frames: int | None = None,
        depth: Any = None,
        name: str = "arrays",
        simulated: bool = False,
    ) -> Self:
        """A data set from arrays in memory.

        For several subjects, `responses` is a dict by subject; `areas` and `trials` may be too.

        Parameters
        ----------
        stimuli
            uint8 images (n, H, W, 3), clips (n, T, H, W, 3), or paths.
        responses : (n_stimuli, n_units), (n_repeats, n_stimuli, n_units) or (n_trials, n_units)
            NaN marks what was not recorded.
        areas
            Each unit's area, or one name for all.
        trials : (n_trials,)
            The stimulus of each row of `responses`, counted from 0.
        streams
            For each area "ventral", "dorsal", or another name.
        block_frames
            Each clip is a movie, and its consecutive blocks of this many frames are the stimuli.
        depth : (n_stimuli, H, W)
            For models that need it; in any unit, and 0 where unknown.
        """
        items = as_stimuli(stimuli)
        if depth is not None:
            if len(depth) != len(items) or np.ndim(depth[0]) != 2:
                raise InputError(
                    f"The depth must be one (H, W) map for each of {len(items):,} stimuli."
                )
            maps = (np.nan_to_num(np.asarray(own, np.float32), posinf=0)[None] for own in depth)
            items = [
                replace(item, depth=InMemory(own)) for item, own in zip(items, maps, strict=True)
            ]
        if block_frames:
            items = [
                replace(movie, start=start, stop=start + block_frames)
                for movie in items
                if movie.source
                for start in range(
                    0, sum(1 for _ in movie.source.frames()) - block_frames + 1, block_frames
                )
            ]
        subjects = {}
        for subject, values in (
            responses if isinstance(responses, Mapping) else {"subject": responses}
        ).items():
            own_areas, own_trials = (
                x.get(subject) if isinstance(x, Mapping) else x for x in (areas, trials)
            )
            subjects[str(subject)] = _recording(subject, values, own_areas, own_trials, len(items))
        streams = {area: stream.lower() for area, stream in (streams or {}).items()}
        return cls(name, items, subjects, streams, simulated=simulated).without_unused_stimuli()


def units_by_area(areas: Sequence[str]) -> dict[str, IntArray]:
    """A unit whose area is empty belongs to none."""
    labels = np.asarray(areas, str)
    return {str(area): np.flatnonzero(labels == area) for area in dict.fromkeys(labels) if area}


def as_responses(values: Any, origin: object) -> FloatArray:
    array = np.asarray(values)
    array = array.astype(np.result_type(array.dtype, np.float32), copy=False)
    if np.isinf(array).any():
        raise InputError(f"{origin} holds infinite values; mark what was not recorded as NaN.")
    return array


def _recording(subject: str, values: Any, areas: Any, trials: Any, n_stimuli: int) -> Recording:
    responses = as_responses(values, f"The responses of {subject}")
    if trials is None and responses.ndim in (2, 3) and responses.shape[-2] == n_stimuli:
        responses = responses.reshape(-1, responses.shape[-1])
        trials = np.arange(len(responses)) % n_stimuli
    if trials is None or responses.ndim != 2 or np.shape(trials) != responses.shape[:1]:
        raise InputError(
            f"The responses of {subject} have shape {responses.shape}, but must be ({n_stimuli}, "
            f"n_units), (n_repeats, {n_stimuli}, n_units), or one row for each of `trials`."
        )
    trials = np.asarray(trials)
    if trials.dtype.kind not in "iu" or trials.min() < 0 or trials.max() >= n_stimuli:
        raise InputError(f"The trials of {subject} must be integers from 0 to {n_stimuli - 1}.")
    labels = [areas] * responses.shape[1] if isinstance(areas, str) else areas
    if np.shape(labels) != responses.shape[1:]:
        raise InputError(f"{subject} has {responses.shape[1]:,} units, and each needs one area.")
    return Recording(trials.astype(np.int64), responses, units_by_area(labels))
