"""What a file of maps or epochs holds of a subject, and its two ways into a data set.

A subject's folder and a call such as `Dataset.from_nifti` read the same contents. They differ only
in where the stimuli come from.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from whatwhere._io.labelled_arrays import as_texts
from whatwhere._io.labels import STIMULUS_NAMES, label_name
from whatwhere._utils.arrays import IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.copies import require_distinct_subjects
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.from_memory import Joiner, stated_ceiling
from whatwhere.datasets.presentation import in_presentation_order
from whatwhere.datasets.readers.folder.catalogue import Catalogue
from whatwhere.datasets.recording import Recording, Responses, TimeCourse, units_by_area
from whatwhere.datasets.space import Space
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.datasets.stimuli.named import named_stimuli
from whatwhere.datasets.windows import describe_windows

if TYPE_CHECKING:
    from whatwhere.datasets.readers.folder.subject import SubjectFolder

POSITIONS = "position among the stimuli"
"""The name of `Contents.shown` where it holds no ids, but positions in a list of stimuli."""
_NO_STIMULUS = {"", "na", "n/a", "#n/a", "nan"}


@dataclass(frozen=True)
class Contents:
    """One subject's trials as they are stored, before their ids are matched to stimuli."""

    origin: str
    """What names the stimuli, for messages."""
    shown: pd.Series
    """(n_trials,) ids. A missing one leaves its trial out."""
    responses: Responses
    trials: pd.DataFrame
    units: pd.DataFrame
    """With a column `area`."""
    areas: Mapping[str, IntArray] | None = None
    """Only where they may overlap."""
    space: Space | None = None
    time_course: TimeCourse | None = None
    understood: Sequence[str] = field(default_factory=list)
    notes: Sequence[str] = field(default_factory=list)

    @property
    def has_stimulus(self) -> np.ndarray:
        return np.array([text.lower() not in _NO_STIMULUS for text in as_texts(self.shown)], bool)


def stimulus_key(names: Sequence[str], chosen: str | None, origin: str) -> str:
    """Among the names of columns or coordinates, the one that holds the stimuli's ids."""
    usual = ["stimulus", "stimulus_id", "image_id", *sorted(STIMULUS_NAMES)]
    wanted = [label_name(chosen)] if chosen else usual
    found = [name for name in wanted if name in names]
    if not found:
        raise InputError(
            f"{origin} has no '{wanted[0]}', but {some(names, 30) or 'nothing at all'}; name what "
            "holds the stimulus with --stimulus-column (in Python, stimulus_column=)."
        )
    return found[0]


def in_folder(subject: SubjectFolder, contents: Contents, member: str | None = None) -> Recording:
    """The recording of a subject's folder, or of one `member` of a file with several subjects."""
    ids = as_texts(contents.shown[contents.has_stimulus])
    matched = subject.catalogue.files.match(ids, contents.origin)
    subject.understood += [f"{member}: {line}" if member else line for line in contents.understood]
    subject.notes += _notes(member or subject.name, contents)
    return _recording(contents, matched, subject.catalogue)


def as_dataset(
    subjects: Mapping[str, Contents], stimuli: Any, streams: Mapping[str, str] | None, name: str
) -> Dataset:
    """`stimuli` is a folder, whatever `Dataset.from_arrays` takes, or None for ids alone."""
    folder = None
    joiner = None
    if isinstance(stimuli, str | os.PathLike):
        folder = Path(stimuli).expanduser()
        if not folder.is_dir():
            raise InputError(f"The stimuli must be a folder, and {folder} is none.")
    elif stimuli is not None:
        joiner = Joiner(named_stimuli(stimuli))
    catalogue = Catalogue(folder)
    catalogue.number(joiner.stimuli if joiner else [])
    stream_of = {catalogue.area(area): stream.lower() for area, stream in (streams or {}).items()}

    recordings = {}
    understood = []
    notes = []
    for subject, contents in subjects.items():
        shown = contents.shown[contents.has_stimulus].infer_objects()
        if joiner and len(shown):
            if contents.shown.name == POSITIONS:
                positions = joiner.listed[shown]
            else:
                positions = joiner.shown(shown, f"The stimuli of {contents.origin}")
            matched = [joiner.stimuli[position] for position in positions.tolist()]
        else:
            matched = catalogue.files.match(as_texts(shown), contents.origin)
        recordings[subject] = _recording(contents, matched, catalogue)
        understood += [f"{subject}: {line}" for line in contents.understood]
        notes += _notes(subject, contents)
    require_distinct_subjects(recordings)

    # Files take the order that they have in a data set's folder, so that the splits are the same.
    listed = list(catalogue.stimuli) if joiner else sorted(catalogue.stimuli, key=Stimulus.sort_key)
    new_index = np.argsort([catalogue.stimuli[stimulus] for stimulus in listed])
    dataset = Dataset(
        name,
        listed,
        {subject: recording.renumbered(new_index) for subject, recording in recordings.items()},
        stream_of,
        notes=notes,
        understood=[*understood, *describe_windows(recordings)],
    )
    return dataset.select()


def n_listed(stimuli: Any) -> int | None:
    """How many stimuli come in an order of the user's making. A folder's files have none."""
    return None if stimuli is None or isinstance(stimuli, str | os.PathLike) else len(stimuli)


def _notes(subject: str, contents: Contents) -> list[str]:
    notes = [f"{subject}: {note}" for note in contents.notes]
    n_left_out = np.count_nonzero(~contents.has_stimulus)
    if n_left_out:
        notes.append(f"{subject}: {n_left_out:,} trials name no stimulus and are left out.")
    return notes


def _recording(contents: Contents, matched: list[Stimulus], catalogue: Catalogue) -> Recording:
    """`matched` has a stimulus for each trial that names one."""
    if not matched:
        raise InputError(f"No trial of {contents.origin} names a stimulus.")
    has_stimulus = contents.has_stimulus
    stimulus = np.full(len(has_stimulus), -1)
    stimulus[has_stimulus] = catalogue.number(
        _with_frames(matched, contents.trials[has_stimulus], contents.origin)
    )
    spelling = {name: catalogue.area(name) for name in contents.units["area"].unique()}
    units = contents.units.assign(area=contents.units["area"].map(spelling))
    areas: dict[str, IntArray] = {}
    for name, members in (contents.areas or units_by_area(units["area"].tolist())).items():
        area = catalogue.area(name)
        areas[area] = np.union1d(areas.get(area, members), members)
    recording = Recording(
        stimulus=stimulus,
        responses=contents.responses,
        areas=areas,
        noise_ceiling=stated_ceiling(units, contents.origin),
        space=contents.space,
        trials=contents.trials.reset_index(drop=True),
        units=units.reset_index(drop=True),
        time_course=contents.time_course,
    )
    return in_presentation_order(recording)


def _with_frames(stimuli: list[Stimulus], trials: pd.DataFrame, origin: str) -> list[Stimulus]:
    """Each trial's range of its movie's frames, if the trials have one."""
    if "start_frame" not in trials and "stop_frame" not in trials:
        return stimuli
    ranges = trials.reindex(columns=["start_frame", "stop_frame"])
    starts, stops = ranges.apply(pd.to_numeric, errors="coerce").to_numpy(float).T
    if not ((starts >= 0) & (starts < stops) & (starts % 1 == 0) & (stops % 1 == 0)).all():
        raise InputError(
            f"Each trial of {origin} needs whole numbers start_frame and stop_frame, the first 0 "
            "or more and below the second."
        )
    return [
        replace(stimulus, start=int(start), stop=int(stop))
        for stimulus, start, stop in zip(stimuli, starts, stops, strict=True)
    ]
