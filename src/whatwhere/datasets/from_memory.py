"""The parts of `Dataset.from_arrays`: stimuli get ids, and responses are joined to them."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._io import labelled_arrays as arrays
from whatwhere._io.labelled_arrays import LabelledArray, as_texts, with_numbering
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.labels import (
    AREA_NAMES,
    NUMBERING,
    STIMULUS_NAMES,
    TRIAL_NAMES,
    UNIT_NAMES,
    Labels,
    counts_up,
    join,
    join_trials,
    stimulus_labels,
)
from whatwhere.datasets.stimuli.collect import File, InMemory, Stimulus, as_stimuli
from whatwhere.datasets.stimuli.ids import StimulusIndex, name_files, unmatched


def named_stimuli(given: Any) -> list[Stimulus]:
    """Stimuli with their ids: a dict's keys, an index, or else their paths or positions."""
    ids: list[str] | None
    if isinstance(given, Mapping):
        ids = as_texts(given)
        given = list(given.values())
    else:
        if arrays.is_xarray(given):
            given = given.transpose(arrays.stimulus_dimension(given) or given.dims[0], ...)
        ids = _ids(arrays.first_axis_labels(given))
        given = given.values if arrays.is_xarray(given) else given
    stimuli = as_stimuli(given)
    if ids is None:
        paths = [item.source.path for item in stimuli if isinstance(item.source, File)]
        ready = isinstance(given, Sequence) and isinstance(given[0], Stimulus)
        if ready or len(paths) < len(stimuli):
            return stimuli
        ids = name_files(paths)
    # A file that is listed again is the same stimulus, whatever it is called there.
    first: dict[object, Stimulus] = {}
    named = []
    for stimulus, name in zip(stimuli, ids, strict=True):
        key = replace(stimulus, name="")
        if isinstance(stimulus.source, File):
            key = replace(key, source=File(stimulus.source.path.absolute()))
        named.append(first.setdefault(key, replace(stimulus, name=name)))
    labels = pd.Index([stimulus.label for stimulus in first.values()])
    if labels.has_duplicates:
        twice = some(labels[labels.duplicated()])
        raise InputError(f"Different stimuli share the id {twice}; give each its own.")
    return named


def _ids(labels: Labels) -> list[str] | None:
    for name, texts in labels.items():
        if name in STIMULUS_NAMES:
            return texts
    return ["/".join(parts) for parts in zip(*labels.values(), strict=True)] or None


def with_depth(stimuli: list[Stimulus], depth: Any) -> list[Stimulus]:
    """Give each stimulus its (H, W) map: by id if the maps have ids, else in order."""
    ids: list[str] | None
    if isinstance(depth, Mapping):
        ids = as_texts(depth)
        maps = list(depth.values())
    else:
        ids = _ids(arrays.first_axis_labels(depth))
        maps = list(depth)
    if ids is not None:
        distinct = list(dict.fromkeys(stimuli))
        positions = StimulusIndex(distinct).find(ids, "the depth maps").tolist()
        by_stimulus = {distinct[p]: one for p, one in zip(positions, maps, strict=True) if p >= 0}
        maps = [by_stimulus[stimulus] for stimulus in stimuli if stimulus in by_stimulus]
    if len(maps) != len(stimuli) or np.ndim(maps[0]) != 2:
        raise InputError(f"The depth must be one (H, W) map for each of {len(stimuli):,} stimuli.")
    deep: dict[Stimulus, Stimulus] = {}
    for stimulus, one in zip(stimuli, maps, strict=True):
        values = np.nan_to_num(arrays.as_numbers(one, "The depth").astype(np.float32), posinf=0)
        deep.setdefault(stimulus, replace(stimulus, depth=InMemory(values[None])))
    return [deep[stimulus] for stimulus in stimuli]


def cut_into_blocks(movies: list[Stimulus], block_frames: int) -> list[Stimulus]:
    """The consecutive blocks of each movie. Frames left over at the end are dropped."""
    blocks = []
    for movie in movies:
        n_frames = sum(1 for _ in movie.source.frames()) if movie.source else 0
        for start in range(0, n_frames - block_frames + 1, block_frames):
            blocks.append(replace(movie, start=start, stop=start + block_frames))
    return blocks


def by_subject(
    given: Any, subjects: Sequence[object], keyword: str, *, required: bool
) -> list[Any]:
    """An argument for each subject. A dict is by subject, unless no key is one."""
    if not isinstance(given, Mapping):
        return [given] * len(subjects)
    strangers = [key for key in given if key not in subjects]
    if not strangers and (len(given) == len(subjects) or not required):
        return [given.get(subject) for subject in subjects]
    if len(strangers) == len(given) and all(np.ndim(value) == 0 for value in given.values()):
        return [pd.Series(given)] * len(subjects)
    raise InputError(f"`{keyword}` names {some(given)}, but the subjects are {some(subjects)}.")


@dataclass(frozen=True)
class Trials:
    """One subject's responses, joined."""

    stimulus: IntArray
    """(n_trials,) positions among the distinct stimuli."""
    responses: FloatArray
    """(n_trials, n_units)"""
    areas: list[str]
    account: str
    """What was joined by what."""


class Joiner:
    """Joins each subject's responses to one list of stimuli, in which a file may recur."""

    def __init__(self, listed: Sequence[Stimulus]) -> None:
        positions: dict[Stimulus, int] = {}
        self._listed = np.array([positions.setdefault(s, len(positions)) for s in listed], np.int64)
        self.stimuli = list(positions)

    @functools.cached_property
    def _index(self) -> StimulusIndex:
        return StimulusIndex(self.stimuli)

    def trials(
        self, subject: object, responses: Any, areas: Any, trials: Any, orientation: str | None
    ) -> Trials:
        origin = f"the responses of {subject}"
        array = self._oriented(responses, f"The responses of {subject}", orientation)
        values = arrays.as_responses(array.values, f"The responses of {subject}")
        if not values.size:
            raise InputError(
                f"The responses of {subject} are empty: their shape is {values.shape}."
            )
        if trials is not None and values.ndim == 2 and np.shape(trials) == values.shape[:1]:
            shown, rows_by = self._given_trials(array.rows, trials, subject)
        elif trials is None and values.ndim in (2, 3):
            shown, rows_by = self._labelled_rows(array.rows, origin)
        else:
            raise self._shape_error(subject, values)
        if len(shown) != values.shape[-2]:
            raise self._shape_error(subject, values)
        values = values.reshape(-1, values.shape[-1])
        names, units_by = _areas(array.columns, values.shape[1], areas, subject)
        account = (
            f"{subject}: {len(values):,} trials by {values.shape[1]:,} units. Rows are joined to "
            f"stimuli {rows_by}, and units to areas {units_by}."
        )
        return Trials(np.tile(shown, len(values) // len(shown)), values, names, account)

    def _shape_error(self, subject: object, values: FloatArray) -> InputError:
        n = len(self._listed)
        return InputError(
            f"The responses of {subject} have shape {values.shape}, but must be ({n}, n_units), "
            f"(n_repeats, {n}, n_units), or one row for each of `trials`. If units come first, "
            f"pass orientation='{arrays.UNITS_BY_TRIALS}'."
        )

    def _oriented(self, responses: Any, origin: str, orientation: str | None) -> LabelledArray:
        if isinstance(responses, list | tuple):
            responses = _stacked_repeats(responses, origin)
        if arrays.is_xarray(responses):
            array = arrays.from_xarray(responses, origin)
            if not arrays.has_default_dimensions(responses):
                return array
        elif isinstance(responses, pd.DataFrame):
            array = arrays.from_table(responses, origin)
        else:
            array = LabelledArray(arrays.as_numbers(responses, origin))
        transposed = orientation == arrays.UNITS_BY_TRIALS
        if orientation is None and array.columns:
            in_rows = stimulus_labels(array.rows, self._index, origin, numbers=False)
            in_columns = stimulus_labels(array.columns, self._index, origin, numbers=False)
            transposed = bool(in_columns and not in_rows and (in_columns[1] >= 0).all())
        if transposed and array.values.ndim > 1:
            return LabelledArray(array.values.swapaxes(-1, -2), array.columns, array.rows)
        return array

    def _labelled_rows(self, labels: Labels, origin: str) -> tuple[IntArray, str]:
        if not labels:
            return self._listed, "in order"
        found = stimulus_labels(labels, self._index, origin, numbers=True)
        if found and (found[1] >= 0).all():
            return found[1], "by id"
        # Labels 0, 1, 2 ... that are not the ids say what the order says; so do rising trials.
        if all(
            counts_up(texts, [0, 1] if name in {NUMBERING, *TRIAL_NAMES} else [0])
            for name, texts in labels.items()
        ):
            return self._listed, "in order"
        ids = unmatched(labels[found[0]], found[1]) if found else next(iter(labels.values()))
        raise InputError(
            f"The rows of {origin} are labelled {some(ids)}, and no stimulus has such an id: they "
            f"are {some((stimulus.label for stimulus in self.stimuli), 3)}. Give the stimuli as "
            "paths or as a dict by id; or, if the rows are in their order, pass .to_numpy()."
        )

    def _given_trials(self, labels: Labels, trials: Any, subject: object) -> tuple[IntArray, str]:
        origins = (f"the responses of {subject}", "`trials`")
        shown = self._shown(trials, f"The trials of {subject}")
        table = arrays.first_axis_labels(trials)
        if not labels and not table:
            return shown, "by `trials`, in order"
        labels = with_numbering(labels, len(shown))
        table = with_numbering(table, len(shown))
        joined = join_trials(labels, table, shown, self._index, origins)
        if joined is None:
            return shown, "by `trials`, in order"
        return shown[joined.rows], "by `trials` and their labels"

    def _shown(self, trials: Any, origin: str) -> IntArray:
        """The stimulus of each trial, given as ids or as positions from 0."""
        ids = as_texts(trials)
        by_id = self._index.find(ids, origin)
        numbers = np.asarray(trials)
        is_numeric = numbers.dtype.kind in "iuf" and all(text.isdecimal() for text in ids)
        if is_numeric and numbers.max() < len(self._listed):
            by_position = self._listed[numbers.astype(np.int64)]
            if (by_id >= 0).all() and not np.array_equal(by_id, by_position):
                raise InputError(
                    f"{origin} are numbers that could be the stimuli's ids or their positions, "
                    "and the two differ. Give the ids as text, or the paths."
                )
            return by_position
        if (by_id < 0).any():
            raise InputError(
                f"{origin} must be the stimuli's ids, such as '{self.stimuli[0].label}', or "
                f"integers from 0 to {len(self._listed) - 1}; got {some(unmatched(ids, by_id))}."
            )
        return by_id


def _stacked_repeats(repeats: Sequence[Any], origin: str) -> Any:
    """A list of tables, one a repeat, as one table. Their columns are joined by label."""
    if any(map(arrays.is_xarray, repeats)):
        raise InputError(f"{origin} are a list of xarrays; join them with xarray.concat.")
    if not any(isinstance(repeat, pd.DataFrame | pd.Series) for repeat in repeats):
        return repeats
    if all(isinstance(repeat, pd.Series) for repeat in repeats):
        return pd.DataFrame(list(repeats))
    if not all(isinstance(repeat, pd.DataFrame) for repeat in repeats):
        raise InputError(f"{origin} mix tables with arrays; give one kind.")
    if any(
        arrays.from_table(repeat, origin).rows or arrays.index_labels(repeat.columns)
        for repeat in repeats
    ):
        return pd.concat(repeats)
    return repeats


def _areas(labels: Labels, n_units: int, areas: Any, subject: object) -> tuple[list[str], str]:
    """Each unit's area, and how it was joined."""
    stated = [texts for name, texts in labels.items() if name in AREA_NAMES]
    if areas is None and stated:
        return stated[0], "by their labels"
    if areas is None or isinstance(areas, str):
        return [areas or "all"] * n_units, "as one"
    names = as_texts(areas) if np.ndim(areas) == 1 else []
    table = with_numbering(arrays.first_axis_labels(areas), len(names)) | {"area": names}
    origins = (f"the units of {subject}", "`areas`")
    joined = join(with_numbering(labels, n_units), table, UNIT_NAMES, origins) if names else None
    if joined:
        return [names[row] for row in joined.rows], "by their labels"
    if len(names) != n_units:
        raise InputError(f"{subject} has {n_units:,} units, and each needs one area.")
    return names, "in order"
