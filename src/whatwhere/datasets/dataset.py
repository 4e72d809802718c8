"""A data set: stimuli, and what each subject's areas did in response."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from whatwhere._io.labelled_arrays import ORIENTATIONS, as_texts
from whatwhere._io.large_arrays import sharing_memory
from whatwhere._storage.cache import Cache, open_cache
from whatwhere._utils.errors import InputError, require_known, some
from whatwhere.datasets import from_memory
from whatwhere.datasets.copies import require_distinct_subjects
from whatwhere.datasets.recording import Matrices, Matrix, Recording, responses_digest
from whatwhere.datasets.stimuli.collect import Stimulus, with_white
from whatwhere.datasets.stimuli.ids import StimulusIndex, unmatched
from whatwhere.datasets.stimuli.named import cut_into_blocks, named_stimuli, with_depth
from whatwhere.datasets.windows import describe_windows, windowed_subject

__all__ = ["Dataset", "Matrices", "Matrix", "Recording", "as_names", "responses_digest"]

_WINDOW_NOTE = "Responses are averaged from"


@dataclass(frozen=True, repr=False)
class Dataset:
    """Stimuli and recordings. Made by `load_dataset` or `Dataset.from_arrays`.

    Parameters
    ----------
    name
        For reports.
    stimuli
        Every image, clip or block of a movie that a subject saw.
    subjects
        Each subject's trials, or its ready matrices.
    streams
        The stream of each area that has one: "ventral", "dorsal", or any other name.
    hierarchy
        The level of each area that has one; larger is further from the eye.
    simulated
        Whether reports must say that the responses are simulated.
    method
        What `compare` uses unless told otherwise.
    citations
        For the report's references.
    notes
        What every report should say, such as what was left out.
    understood
        For `check`: which files and variables were read, and what was joined by what.

    Examples
    --------
    >>> import numpy as np
    >>> import whatwhere as ww
    >>> images = np.zeros((4, 8, 8, 3), np.uint8)
    >>> dataset = ww.Dataset.from_arrays(images, np.eye(4, 3), areas=["V1", "V1", "MT"])
    >>> dataset.subjects["subject"].units["area"].tolist()
    ['V1', 'V1', 'MT']
    """

    name: str
    stimuli: Sequence[Stimulus]
    subjects: Mapping[str, Recording | Matrices]
    streams: Mapping[str, str] = field(default_factory=dict)
    hierarchy: Mapping[str, float] = field(default_factory=dict)
    simulated: bool = False
    method: str = "rsa"
    citations: Sequence[str] = ()
    notes: Sequence[str] = ()
    understood: Sequence[str] = ()

    def __repr__(self) -> str:
        return (
            f"Dataset({self.name!r}, {len(self.stimuli):,} stimuli, "
            f"subjects={list(self.subjects)}, areas={self.areas})"
        )

    @property
    def areas(self) -> list[str]:
        """The areas' names: those with a stream first, in the order that they were listed."""
        present = [area for subject in self.subjects.values() for area in subject.areas]
        return [area for area in dict.fromkeys([*self.streams, *present]) if area in present]

    def select(
        self,
        subjects: Sequence[str] | None = None,
        areas: Sequence[str] | None = None,
        stimuli: Sequence[str | int] | None = None,
    ) -> Self:
        """Keep only some subjects, areas and stimuli. A stimulus that none of them saw goes too.

        Parameters
        ----------
        subjects
            Their names. By default all.
        areas
            Their names. By default all.
        stimuli
            Their ids, as a table of trials would write them; a movie's stands for all its blocks.
            They stay in the data set's order. By default all.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> import numpy as np
        >>> import whatwhere as ww
        >>> images = np.zeros((4, 8, 8, 3), np.uint8)
        >>> ww.Dataset.from_arrays(images, np.eye(4, 2), areas=["V1", "MT"]).select(areas=["MT"])
        Dataset('arrays', 4 stimuli, subjects=['subject'], areas=['MT'])
        >>> ww.Dataset.from_arrays(images, np.eye(4, 2), areas="V1").select(stimuli=["0", "3"])
        Dataset('arrays', 2 stimuli, subjects=['subject'], areas=['V1'])
        """
        subjects = as_names(subjects) or list(self.subjects)
        for name in subjects:
            require_known("subject", name, self.subjects)
        chosen = {name: subject for name, subject in self.subjects.items() if name in subjects}
        known_areas = replace(self, subjects=chosen).areas
        areas = as_names(areas) or known_areas
        for name in areas:
            require_known("area", name, known_areas)

        is_wanted = _is_named(self.stimuli, stimuli)
        notes = self.notes
        if not is_wanted.all():
            notes = [*notes, f"{is_wanted.sum():,} of {len(is_wanted):,} stimuli were selected."]

        kept = {}
        is_seen = np.zeros(len(self.stimuli), bool)
        for name, subject in chosen.items():
            wanted: Any = {
                area: content for area, content in subject.areas.items() if area in areas
            }
            if not wanted:
                continue
            narrowed = replace(subject, areas=wanted)
            seen = narrowed.stimuli_seen()
            if stimuli is None or is_wanted[seen].any():
                kept[name] = narrowed
                is_seen[seen] = True
        is_seen &= is_wanted
        if not kept:
            raise InputError(f"None of {some(chosen)} saw any of the selected stimuli.")
        new_index = np.where(is_seen, np.cumsum(is_seen) - 1, -1)
        return replace(
            self,
            subjects={name: subject.renumbered(new_index) for name, subject in kept.items()},
            stimuli=[self.stimuli[index] for index in np.flatnonzero(is_seen).tolist()],
            notes=notes,
        )

    def window(self, start: float, stop: float) -> Self:
        """Average every subject's time course over another window.

        Parameters
        ----------
        start
            In seconds after each trial's onset.
        stop
            Likewise; a sample at this very time is left out.

        Returns
        -------
        Dataset
            Its notes state the window.

        Examples
        --------
        >>> from pathlib import Path
        >>> import numpy as np
        >>> import whatwhere as ww
        >>> mouse = Path("traces/mouse1")
        >>> mouse.mkdir(parents=True)
        >>> np.save(mouse / "responses.npy", np.arange(8.0)[:, None])
        >>> np.savetxt(mouse / "times.csv", np.arange(8) / 4)
        >>> _ = (mouse / "trials.csv").write_text("stimulus,onset\\ncat,0\\ndog,1\\n")
        >>> _ = (mouse / "units.csv").write_text("area\\nV1\\n")
        >>> ww.load_dataset("traces").window(0.5, 1.0).subjects["mouse1"].responses.tolist()
        [[2.5], [6.5]]
        """
        are_numbers = all(isinstance(time, numbers.Real) for time in (start, stop))
        if not (are_numbers and -math.inf < start < stop < math.inf):
            raise InputError(
                "The window must be a start and a later stop in seconds, as in (0.07, 0.17), not "
                f"({start!r}, {stop!r})."
            )
        after = {
            name: windowed_subject(name, each, start, stop) for name, each in self.subjects.items()
        }
        outdated = describe_windows(self.subjects)
        understood = [line for line in self.understood if line not in outdated]
        notes = [note for note in self.notes if not note.startswith(_WINDOW_NOTE)]
        return replace(
            self,
            subjects=after,
            notes=[*notes, f"{_WINDOW_NOTE} {start:g} to {stop:g} s after each onset."],
            understood=[*understood, *describe_windows(after)],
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
        orientation: Literal["trials-by-units", "units-by-trials"] | None = None,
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
            Units come last, also in a square array. NaN or a mask marks what was not recorded. The
            rows are taken as the order of presentation, unless they have an `onset`.
        areas
            Each unit's area, one name for all, or a DataFrame with a column `area` and perhaps
            `unit` and `noise_ceiling`. By default the responses' labels `area`, or "all".
        trials : (n_trials,)
            The stimulus of each row of `responses`: its id, or its position counted from 0. Or a
            DataFrame with that in a column `stimulus`, and perhaps `onset` and `run`.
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
        >>> import numpy as np
        >>> import whatwhere as ww
        >>> images = {"cat": np.zeros((8, 8, 3), np.uint8), "dog": np.ones((8, 8, 3), np.uint8)}
        >>> ww.Dataset.from_arrays(images, np.eye(3, 5), trials=["dog", "cat", "dog"], areas="V1")
        Dataset('arrays', 2 stimuli, subjects=['subject'], areas=['V1'])
        """
        if orientation is not None:
            require_known("orientation", orientation, ORIENTATIONS)
        listed = with_white(named_stimuli(stimuli), white)
        if depth is not None:
            listed = with_depth(listed, depth)
        if block_frames:
            listed = cut_into_blocks(listed, block_frames)
        joiner = from_memory.Joiner(listed)

        if not isinstance(responses, Mapping):
            responses = {"subject": responses}
        areas_of = from_memory.by_subject(areas, list(responses), "areas", required=True)
        trials_of = from_memory.by_subject(trials, list(responses), "trials", required=False)
        subjects = {}
        understood = []
        for subject, given in responses.items():
            recording, account = joiner.recording(
                subject, given, areas_of[subject], trials_of[subject], orientation
            )
            subjects[str(subject)] = recording
            understood.append(account)
        require_distinct_subjects(subjects)
        given_streams = {} if streams is None else streams
        dataset = cls(
            name,
            joiner.stimuli,
            subjects,
            {area: stream.lower() for area, stream in given_streams.items()},
            simulated=simulated,
            understood=understood,
        )
        return dataset.select()

    @staticmethod
    def from_nifti(
        betas: Any,
        trials: Any,
        atlas: Any = None,
        stimuli: Any = None,
        *,
        names: Any = None,
        stimulus_column: str | None = None,
        streams: Mapping[str, str] | None = None,
        name: str = "nifti",
        cache: bool | Cache = True,
    ) -> Dataset:
        """Make a data set from fMRI maps, one for each trial: NIfTI, GIFTI or CIFTI.

        For several subjects, `betas` is a dict by subject; `trials` and `atlas` may be too.

        Parameters
        ----------
        betas
            A path or a nibabel image, or a list of them; or a folder, or a pattern such as
            "glm/beta_*.nii". Give the GIFTI files of both hemispheres in one list.
        trials
            A row for each map: a DataFrame or a table's path, with a column `stimulus` and perhaps
            `run`, `onset` and `file`; or a list of the stimuli shown. An empty stimulus leaves its
            map out. A list of tables has one for each run.
        atlas
            A path or an image with a whole number for each area; or masks, as a dict by area or a
            folder. On another grid it is resampled by the affines. By default all voxels that hold
            values are one area, "all".
        stimuli
            A folder of images or videos, or whatever `from_arrays` takes.
        names
            Of the atlas's labels: a dict such as {1: "V1"}, or a table with the columns `index` and
            `name`. By default the table of the atlas's name beside it, or the one inside it.
        stimulus_column
            The column of `trials` that names the stimulus, if it is not "stimulus".
        streams
            For each area "ventral", "dorsal", or another name.
        name
            For reports.
        cache
            Keep large responses, rearranged by voxel, for later calls.

        Returns
        -------
        Dataset
            Each subject's `units` has the voxels' x, y and z, in millimetres.

        Examples
        --------
        >>> import nibabel
        >>> import numpy as np
        >>> import whatwhere as ww
        >>> betas = nibabel.Nifti1Image(np.arange(24.0).reshape(2, 2, 2, 3), np.eye(4))
        >>> atlas = nibabel.Nifti1Image(np.int16([1, 2] * 4).reshape(2, 2, 2), np.eye(4))
        >>> ww.Dataset.from_nifti(betas, ["cat", "dog", "cat"], atlas, names={1: "V1", 2: "MT"})
        Dataset('nifti', 2 stimuli, subjects=['subject'], areas=['V1', 'MT'])
        """
        # The readers build on this module.
        from whatwhere.datasets.readers.contents import as_dataset
        from whatwhere.datasets.readers.imaging.reader import read_arguments
        from whatwhere.datasets.readers.imaging.trials import read_trials

        betas_of = betas if isinstance(betas, Mapping) else {"subject": betas}
        trials_of = from_memory.for_each_subject(trials, betas_of, "trials")
        atlas_of = from_memory.for_each_subject(atlas, betas_of, "atlas")
        opened = open_cache(cache)
        subjects = {}
        for subject, maps in betas_of.items():
            table = read_trials(trials_of[subject], stimulus_column)
            with sharing_memory(len(betas_of)):
                contents = read_arguments(
                    str(subject), maps, table, atlas_of[subject], names, opened
                )
            subjects[str(subject)] = contents
        return as_dataset(subjects, stimuli, streams, name)

    @staticmethod
    def from_mne(
        epochs: Any,
        stimuli: Any = None,
        *,
        areas: Any = None,
        stimulus_column: str | None = None,
        streams: Mapping[str, str] | None = None,
        name: str = "mne",
        cache: bool | Cache = True,
    ) -> Dataset:
        """Make a data set from MNE's epochs: EEG, MEG, or intracranial recordings.

        The units are the channels of brain data that are not bad. Responses are averaged over the
        metadata's `duration`, or else from the onset to the epoch's end; `window` chooses another.

        Parameters
        ----------
        epochs
            Epochs or the path of an -epo.fif; a list of them, one for each run; or a dict of those
            by subject. The metadata's `stimulus` names the stimuli, or else the events' names do.
        stimuli
            A folder of images or videos, or whatever `from_arrays` takes.
        areas
            A dict from channel to area or from area to channels, a DataFrame with the columns
            `channel` and `area`, or one name for all; or a dict of those by subject. By default each
            type of channel, such as "eeg" or "mag", is an area. If an area mixes types, each is
            scaled to vary alike.
        stimulus_column
            The column of the metadata that names the stimulus, if it is not "stimulus".
        streams
            For each area "ventral", "dorsal", or another name.
        name
            For reports.
        cache
            Keep the samples of large files, rearranged by time, for later calls.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> import mne
        >>> import numpy as np
        >>> import pandas as pd
        >>> import whatwhere as ww
        >>> info = mne.create_info(["Oz", "Pz"], sfreq=100, ch_types="eeg")
        >>> shown = pd.DataFrame({"stimulus": ["cat", "dog", "cat"]})
        >>> epochs = mne.EpochsArray(np.ones((3, 2, 50)), info, metadata=shown, verbose=False)
        >>> ww.Dataset.from_mne(epochs, areas={"Oz": "occipital", "Pz": "parietal"})
        Dataset('mne', 2 stimuli, subjects=['subject'], areas=['occipital', 'parietal'])
        """
        from whatwhere.datasets.readers.contents import as_dataset
        from whatwhere.datasets.readers.epochs.mne_epochs import read_epochs

        epochs_of = epochs if isinstance(epochs, Mapping) else {"subject": epochs}
        areas_of = from_memory.for_each_subject(areas, epochs_of, "areas")
        opened = open_cache(cache)
        with sharing_memory(len(epochs_of)):
            subjects = {
                str(subject): read_epochs(
                    str(subject),
                    runs if isinstance(runs, list | tuple) and runs else [runs],
                    opened,
                    areas=areas_of[subject],
                    areas_origin="`areas`",
                    stimulus_column=stimulus_column,
                )
                for subject, runs in epochs_of.items()
            }
        return as_dataset(subjects, stimuli, streams, name)

    @staticmethod
    def from_xarray(
        array: Any,
        stimuli: Any = None,
        *,
        areas: Any = None,
        variable: str | None = None,
        stimulus_column: str | None = None,
        area_column: str | None = None,
        streams: Mapping[str, str] | None = None,
        name: str = "xarray",
        cache: bool | Cache = True,
    ) -> Dataset:
        """Make a data set from an xarray, such as an assembly of Brain-Score.

        Dimensions go by name, in any order. With time, responses are averaged over the trials'
        `duration`, or else from the onset to the end; `window` chooses another.

        Parameters
        ----------
        array
            A DataArray, an xarray Dataset or the path of a NetCDF file; or a dict of those by
            subject. It has a coordinate `stimulus` or `stimulus_id`, and a dimension of units with
            a coordinate `area` or `region`. It may have `repeat`, `subject`, and `time` in seconds
            after onset or Brain-Score's `time_bin` in milliseconds.
        stimuli
            A folder of images or videos, or whatever `from_arrays` takes.
        areas
            Each unit's area as `from_arrays` takes it, if no coordinate tells.
        variable
            The responses, in a Dataset or a file that holds several arrays.
        stimulus_column
            The coordinate that names the stimulus, if it has another name.
        area_column
            The coordinate that names the area, if it has another name.
        streams
            For each area "ventral", "dorsal", or another name.
        name
            For reports.
        cache
            Keep the values of a large file, rearranged for scoring, for later calls.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> import numpy as np
        >>> import xarray
        >>> import whatwhere as ww
        >>> labels = {"stimulus": ["cat", "dog", "cow"], "area": ("unit", ["V4", "MT"])}
        >>> array = xarray.DataArray(np.eye(2, 3), dims=["unit", "stimulus"], coords=labels)
        >>> ww.Dataset.from_xarray(array)
        Dataset('xarray', 3 stimuli, subjects=['subject'], areas=['V4', 'MT'])
        """
        from whatwhere.datasets.readers.contents import as_dataset, n_listed
        from whatwhere.datasets.readers.epochs.assemblies import Choices, read_assembly

        # An xarray Dataset is a Mapping too.
        array_of = array if isinstance(array, dict) else {"subject": array}
        areas_of = from_memory.for_each_subject(areas, array_of, "areas")
        variables = as_names(variable) or ()
        opened = open_cache(cache)
        subjects: dict[str, Any] = {}
        for subject, given in array_of.items():
            choices = Choices(
                variables, stimulus_column, area_column, areas_of[subject], n_listed(stimuli)
            )
            with sharing_memory(len(array_of)):
                found = read_assembly(str(subject), given, choices, opened)
            for member, contents in found.items():
                if not isinstance(array, dict):
                    subjects[member] = contents
                else:
                    subjects[f"{subject}-{member}" if len(found) > 1 else str(subject)] = contents
        return as_dataset(subjects, stimuli, streams, name)


def as_names(names: str | Sequence[str] | None) -> Sequence[str] | None:
    """One name stands for a list of one."""
    return [names] if isinstance(names, str) else names


def _is_named(stimuli: Sequence[Stimulus], ids: Any) -> np.ndarray:
    """(n_stimuli,) whether each is among `ids`. None stands for all."""
    if ids is None:
        return np.ones(len(stimuli), bool)
    texts = as_texts([ids] if isinstance(ids, str) else list(ids))
    names = [stimulus.name for stimulus in stimuli]
    is_named = np.isin(names, texts)
    others = sorted(set(texts) - set(names))
    positions = StimulusIndex(stimuli).find(others, "`stimuli`")
    unknown = unmatched(others, positions)
    if unknown:
        raise InputError(
            f"The data set has no stimulus {some(unknown)}; its ids are {some(dict.fromkeys(names))}."
        )
    is_named[positions] = True
    return is_named


def require_recordings(dataset: Dataset, purpose: str) -> dict[str, Recording]:
    """The subjects, for a `purpose` such as "Pooling" that ready matrices cannot serve."""
    recordings = {}
    for name, subject in dataset.subjects.items():
        if not isinstance(subject, Recording):
            raise InputError(f"{purpose} needs responses, but {name} has ready matrices.")
        recordings[name] = subject
    return recordings
