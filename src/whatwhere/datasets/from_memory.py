"""For `Dataset.from_arrays`: joining a subject's responses to the stimuli, trials and areas."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._io import labelled_arrays
from whatwhere._io.labelled_arrays import LabelledArray, as_texts, with_numbering
from whatwhere._io.labels import (
    AREA_NAMES,
    ID_NAMES,
    NUMBERING,
    REPEAT_NAMES,
    STIMULUS_NAMES,
    TRIAL_NAMES,
    UNIT_NAMES,
    Labels,
    counts_up,
    label_name,
    line_labels,
)
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.labels import join, join_trials, stimulus_labels
from whatwhere.datasets.presentation import presentation_order
from whatwhere.datasets.recording import Recording, units_by_area
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.datasets.stimuli.ids import StimulusIndex, unmatched


def by_subject(
    given: Any, subjects: Sequence[object], keyword: str, *, required: bool
) -> dict[object, Any]:
    """An argument's value for each subject. A dict is by subject, unless no key is one."""
    if not isinstance(given, Mapping):
        return dict.fromkeys(subjects, given)
    unknown = [key for key in given if key not in subjects]
    if not unknown and (len(given) == len(subjects) or not required):
        return {subject: given.get(subject) for subject in subjects}
    if len(unknown) == len(given) and all(np.ndim(value) == 0 for value in given.values()):
        return dict.fromkeys(subjects, pd.Series(given))
    raise InputError(f"`{keyword}` names {some(given)}, but the subjects are {some(subjects)}.")


def for_each_subject(given: Any, subjects: Mapping[Any, Any], keyword: str) -> dict[object, Any]:
    """As `by_subject`, for an argument that may be a dict of other things, such as masks by area."""
    if isinstance(given, Mapping) and any(key in subjects for key in given):
        return by_subject(given, list(subjects), keyword, required=True)
    return dict.fromkeys(subjects, given)


class Joiner:
    """Joins each subject's responses to one list of stimuli, in which a file may recur."""

    def __init__(self, listed: Sequence[Stimulus]) -> None:
        positions: dict[Stimulus, int] = {}
        self.listed = np.array([positions.setdefault(s, len(positions)) for s in listed], np.int64)
        self.stimuli = list(positions)

    @functools.cached_property
    def _index(self) -> StimulusIndex:
        return StimulusIndex(self.stimuli)

    def recording(
        self, subject: object, responses: Any, areas: Any, trials: Any, orientation: str | None
    ) -> tuple[Recording, str]:
        """One subject's recording, and an account of what was joined by what."""
        origin = f"The responses of {subject}"
        array = self._oriented(responses, origin, orientation)
        values = labelled_arrays.as_responses(array.values, origin)
        if not values.size:
            raise InputError(f"{origin} are empty: their shape is {values.shape}.")
        if values.ndim not in (2, 3):
            raise self._shape_error(subject, values)
        n_rows, n_units = values.shape[-2:]

        table = _trial_table(array, n_rows)
        if trials is None:
            shown, rows_by = self._labelled_rows(array.rows, f"the responses of {subject}")
        else:
            given = as_table(trials, "stimulus", STIMULUS_NAMES, "trials")
            if values.ndim != 2 or len(given) != n_rows:
                raise self._shape_error(subject, values)
            shown, rows, rows_by = self._given_trials(array.rows, given, trials, subject)
            details = given.drop(columns="stimulus").iloc[rows].reset_index(drop=True)
            table = table.assign(**details)
        if len(shown) != n_rows:
            raise self._shape_error(subject, values)
        units, units_by = unit_table(array.columns, n_units, areas, subject)

        values = values.reshape(-1, n_units)
        n_repeats = len(values) // n_rows
        shown = np.tile(shown, n_repeats)
        account = (
            f"{subject}: {len(values):,} trials by {n_units:,} units. Rows are joined to stimuli "
            f"{rows_by}, and units to areas {units_by}."
        )
        if n_rows == n_units and not (orientation or array.rows or array.columns):
            account += (
                " The array is square, and each column is taken to be a unit; if each row is one, "
                f"pass orientation='{labelled_arrays.UNITS_BY_TRIALS}'."
            )
        if n_repeats > 1:
            table = pd.DataFrame({"repeat": np.arange(len(values)) // n_rows})
        order = presentation_order(table)
        if order is not None:
            shown = shown[order]
            values = values[order]
            table = table.iloc[order].reset_index(drop=True)
            account += " Trials were shown in the order of their onsets."
        recording = Recording(
            stimulus=shown,
            responses=values,
            areas=units_by_area(units["area"].tolist()),
            noise_ceiling=stated_ceiling(units, subject),
            trials=table,
            units=units,
        )
        return recording, account

    def _shape_error(self, subject: object, values: FloatArray) -> InputError:
        n = len(self.listed)
        return InputError(
            f"The responses of {subject} have shape {values.shape}, but must be ({n}, n_units), "
            f"(n_repeats, {n}, n_units), or one row for each of `trials`. If units come first, "
            f"pass orientation='{labelled_arrays.UNITS_BY_TRIALS}'."
        )

    def _oriented(self, responses: Any, origin: str, orientation: str | None) -> LabelledArray:
        responses = labelled_arrays.stack_labelled(responses, origin)
        if labelled_arrays.is_xarray(responses):
            array = labelled_arrays.from_xarray(responses, origin)
            if not labelled_arrays.has_default_dimensions(responses):
                return array
        elif isinstance(responses, pd.DataFrame):
            array = labelled_arrays.from_table(responses, origin)
        else:
            array = LabelledArray(labelled_arrays.as_numbers(responses, origin))
        transposed = orientation == labelled_arrays.UNITS_BY_TRIALS
        if orientation is None and array.columns:
            in_rows = stimulus_labels(array.rows, self._index, origin, numbers=False)
            in_columns = stimulus_labels(array.columns, self._index, origin, numbers=False)
            transposed = bool(in_columns and not in_rows and (in_columns[1] >= 0).all())
        if transposed and array.values.ndim > 1:
            return LabelledArray(array.values.swapaxes(-1, -2), array.columns, array.rows)
        return array

    def _labelled_rows(self, labels: Labels, origin: str) -> tuple[IntArray, str]:
        if not labels:
            return self.listed, "in order"
        found = stimulus_labels(labels, self._index, origin, numbers=True)
        if found and (found[1] >= 0).all():
            return found[1], "by id"
        # Labels 0, 1, 2 ... that are not the ids say what the order says; so do rising trials.
        if all(
            counts_up(texts, [0, 1] if name in {NUMBERING, *TRIAL_NAMES} else [0])
            for name, texts in labels.items()
            if name not in REPEAT_NAMES
        ):
            return self.listed, "in order"
        ids = unmatched(labels[found[0]], found[1]) if found else next(iter(labels.values()))
        raise InputError(
            f"The rows of {origin} are labelled {some(ids)}, and no stimulus has such an id: they "
            f"are {some((stimulus.label for stimulus in self.stimuli), 3)}. Give the stimuli as "
            "paths or as a dict by id; or, if the rows are in their order, pass .to_numpy()."
        )

    def _given_trials(
        self, labels: Labels, table: pd.DataFrame, given: Any, subject: object
    ) -> tuple[IntArray, IntArray, str]:
        """Each row's stimulus, its row in the `table` made of the `given` trials, and how it was told."""
        shown = self.shown(table["stimulus"], f"The trials of {subject}")
        table_labels = _table_labels(table, given, TRIAL_NAMES | REPEAT_NAMES)
        joined = None
        if labels or table_labels:
            labels = with_numbering(labels, len(shown))
            table_labels = with_numbering(table_labels, len(shown))
            origins = (f"the responses of {subject}", "`trials`")
            joined = join_trials(labels, table_labels, shown, self._index, origins)
        if joined is None:
            return shown, np.arange(len(shown)), "by `trials`, in order"
        return shown[joined.rows], joined.rows, "by `trials` and their labels"

    def shown(self, trials: Any, origin: str) -> IntArray:
        """The stimulus of each trial, given as ids or as positions from 0."""
        ids = as_texts(trials)
        by_id = self._index.find(ids, origin)
        numbers = np.asarray(trials)
        is_numeric = numbers.dtype.kind in "iuf" and all(text.isdecimal() for text in ids)
        if is_numeric and numbers.max() < len(self.listed):
            by_position = self.listed[numbers.astype(np.int64)]
            if (by_id >= 0).all() and not np.array_equal(by_id, by_position):
                raise InputError(
                    f"{origin} are numbers that could be the stimuli's ids or their positions, "
                    "and the two differ. Give the ids as text, or the paths."
                )
            return by_position
        if (by_id < 0).any():
            raise InputError(
                f"{origin} must be the stimuli's ids, such as '{self.stimuli[0].label}', or "
                f"integers from 0 to {len(self.listed) - 1}; got {some(unmatched(ids, by_id))}."
            )
        return by_id


def _trial_table(array: LabelledArray, n_rows: int) -> pd.DataFrame:
    """What the responses' labels say of when each row was shown."""
    runs = {name: texts for name, texts in array.rows.items() if name in REPEAT_NAMES}
    table = pd.DataFrame(runs | array.timing, index=range(n_rows))
    for name in table:
        with contextlib.suppress(ValueError):
            table[name] = pd.to_numeric(table[name])
    return table


def as_table(given: Any, key: str, key_names: frozenset[str], keyword: str) -> pd.DataFrame:
    """`trials` or `areas` as a table with a column `key`, which a DataFrame may call by `key_names`."""
    if not isinstance(given, pd.DataFrame):
        if np.ndim(given) != 1:
            raise InputError(
                f"`{keyword}` has shape {np.shape(given)}, but must be a list, or a DataFrame with "
                f"a column '{key}'."
            )
        values = given if isinstance(given, list | tuple | pd.Series) else np.asanyarray(given)
        return pd.DataFrame({key: list(values)})
    table = given.rename(columns=label_name).reset_index(drop=True)
    found = [name for name in table if name == key] or [name for name in table if name in key_names]
    if not found and table.shape[1] == 1:
        found = list(table)
    if len(found) != 1 or table.columns.has_duplicates:
        raise InputError(
            f"`{keyword}` has the columns {some(given.columns, 10)}, but needs one named '{key}', "
            "and no name twice."
        )
    return table.rename(columns={found[0]: key})


def _table_labels(table: pd.DataFrame, given: Any, id_names: frozenset[str]) -> Labels:
    """What a table may be joined by: the index that it was `given` with, and its columns of ids."""
    labels = labelled_arrays.first_axis_labels(given)
    for name in table:
        if name in id_names | ID_NAMES:
            labels |= line_labels(name, as_texts(table[name]))
    return labels


def unit_table(
    labels: Labels, n_units: int, areas: Any, subject: object
) -> tuple[pd.DataFrame, str]:
    """A row for each unit with its `area`, and how that was joined."""
    stated = [texts for name, texts in labels.items() if name in AREA_NAMES]
    if areas is None and stated:
        return pd.DataFrame({"area": stated[0]}), "by their labels"
    if areas is None or isinstance(areas, str):
        return pd.DataFrame({"area": areas or "all"}, index=range(n_units)), "as one"
    table = as_table(areas, "area", AREA_NAMES, "areas")
    names = as_texts(table["area"])
    table["area"] = names
    table_labels = with_numbering(_table_labels(table, areas, UNIT_NAMES), len(table))
    origins = (f"the units of {subject}", "`areas`")
    joined = join(
        with_numbering(labels, n_units), table_labels | {"area": names}, UNIT_NAMES, origins
    )
    if joined:
        return table.iloc[joined.rows].reset_index(drop=True), "by their labels"
    if len(table) != n_units:
        raise InputError(f"{subject} has {n_units:,} units, and each needs one area.")
    return table, "in order"


def stated_ceiling(units: pd.DataFrame, subject: object) -> FloatArray | None:
    if "noise_ceiling" not in units:
        return None
    origin = f"The noise_ceiling of {subject}"
    ceiling = labelled_arrays.as_numbers(units["noise_ceiling"], origin).astype(float)
    if (ceiling > 1).any():
        raise InputError(f"{origin} must be a share of variance, at most 1, not a percentage.")
    return ceiling
