"""A data set: stimuli, and what each subject's areas did in response."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from whatwhere._io.labelled_arrays import ORIENTATIONS
from whatwhere._utils.errors import require_known
from whatwhere.datasets import from_memory
from whatwhere.datasets.recording import (
    Matrices,
    Matrix,
    Recording,
    Space,
    responses_digest,
    units_by_area,
)
from whatwhere.datasets.stimuli.collect import Stimulus, with_white

__all__ = [
    "Dataset",
    "Matrices",
    "Matrix",
    "Recording",
    "Space",
    "as_names",
    "responses_digest",
    "units_by_area",
]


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
    understood: Sequence[str] = ()
    """For `check`: which files and variables were read, and what was joined by what."""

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
        """Keep only some subjects and areas, and the stimuli that they saw.

        Parameters
        ----------
        subjects, areas
            Their names. By default all.

        Returns
        -------
        Dataset
        """
        subjects = as_names(subjects)
        areas = as_names(areas)
        for name in subjects or ():
            require_known("subject", name, self.subjects)
        chosen = replace(
            self, subjects={n: s for n, s in self.subjects.items() if not subjects or n in subjects}
        )
        for name in areas or ():
            require_known("area", name, chosen.areas)
        kept = {}
        for name, subject in chosen.subjects.items():
            wanted: dict[str, Any] = {
                a: v for a, v in subject.areas.items() if not areas or a in areas
            }
            if wanted:
                kept[name] = replace(subject, areas=wanted)  # type: ignore[arg-type]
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
        areas: Any = None,
        trials: Any = None,
        streams: Mapping[str, str] | None = None,
        block_frames: int | None = None,
        depth: Any = None,
        orientation: str | None = None,
        white: float | None = None,
        name: str = "arrays",
        simulated: bool = False,
    ) -> Self:
        """Make a data set from arrays in memory.

        Whatever has labels (a pandas index or columns, an xarray's dimensions and coordinates) is
        joined by them. For several subjects, `responses` is a dict by subject; `areas` and
        `trials` may be too.

        Parameters
        ----------
        stimuli
            Images (n, H, W, 3), clips (n, T, H, W, 3), paths, or a dict of those by id. A
            file's id is its name; the ids of bare arrays are "0", "1" and so on.
        responses : (n_stimuli, n_units), (n_repeats, n_stimuli, n_units) or (n_trials, n_units)
            NaN or a mask marks what was not recorded. Keep trials in the order of presentation.
        areas
            Each unit's area, or one name for all. By default the responses' labels `area`, or "all".
        trials : (n_trials,)
            The stimulus of each row of `responses`: its id, or its position counted from 0.
        streams
            For each area "ventral", "dorsal", or another name.
        block_frames
            Each clip is a movie, and its consecutive blocks of this many frames are the stimuli.
        depth : (n_stimuli, H, W)
            For models that need it; in any unit, and 0 where unknown.
        orientation
            "units-by-trials" if the responses' last two axes are the other way round.
        white
            The stored value that is white, in image files of more than 8 bits.
        name
            For reports.
        simulated
            Whether reports must say that the responses are simulated.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> images = {"cat": np.zeros((8, 8, 3), np.uint8), "dog": np.ones((8, 8, 3), np.uint8)}
        >>> Dataset.from_arrays(images, np.eye(3), trials=["dog", "cat", "dog"], areas="V1")
        Dataset('arrays', 2 stimuli, subjects=['subject'], areas=['V1'])
        """
        if orientation is not None:
            require_known("orientation", orientation, ORIENTATIONS)
        listed = with_white(from_memory.named_stimuli(stimuli), white)
        if depth is not None:
            listed = from_memory.with_depth(listed, depth)
        if block_frames:
            listed = from_memory.cut_into_blocks(listed, block_frames)
        joiner = from_memory.Joiner(listed)

        by_subject = responses if isinstance(responses, Mapping) else {"subject": responses}
        subjects = {}
        understood = []
        for subject, subject_areas, subject_trials in zip(
            by_subject,
            from_memory.by_subject(areas, list(by_subject), "areas", required=True),
            from_memory.by_subject(trials, list(by_subject), "trials", required=False),
            strict=True,
        ):
            joined = joiner.trials(
                subject, by_subject[subject], subject_areas, subject_trials, orientation
            )
            units = units_by_area(joined.areas)
            subjects[str(subject)] = Recording(joined.stimulus, joined.responses, units)
            understood.append(joined.account)
        given_streams = {} if streams is None else streams
        dataset = cls(
            name,
            joiner.stimuli,
            subjects,
            {area: stream.lower() for area, stream in given_streams.items()},
            simulated=simulated,
            understood=understood,
        )
        return dataset.without_unused_stimuli()


def as_names(names: str | Sequence[str] | None) -> Sequence[str] | None:
    """One name stands for a list of one."""
    return [names] if isinstance(names, str) else names
