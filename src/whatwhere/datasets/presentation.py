"""The order in which trials were shown, from their table."""

import numpy as np
import pandas as pd

from whatwhere._io.labelled_arrays import as_texts
from whatwhere._utils.arrays import IntArray
from whatwhere.datasets.stimuli.collect import natural_key

CLOCKS = ("day", "session", "run")
"""Columns in each of whose values the onsets may start again, the slowest first."""


def presentation_order(trials: pd.DataFrame) -> IntArray | None:
    """(n_trials,) the rows by run and onset, or None if the table does not tell."""
    if "onset" not in trials:
        return None
    onsets = pd.to_numeric(trials["onset"], errors="coerce").to_numpy(float)
    if np.isnan(onsets).any():
        return None
    clocks = [_run_numbers(as_texts(trials[name])) for name in CLOCKS if name in trials]
    if pd.MultiIndex.from_arrays([*clocks, onsets]).has_duplicates:
        return None
    return np.lexsort([onsets, *reversed(clocks)])


def _run_numbers(names: list[str]) -> IntArray:
    """Runs go in the order of the numbers in their names, or else as they first appear."""
    distinct = list(dict.fromkeys(names))
    if all(any(map(str.isdigit, name)) for name in distinct):
        distinct.sort(key=natural_key)
    number_of = {name: number for number, name in enumerate(distinct)}
    return np.array([number_of[name] for name in names])
