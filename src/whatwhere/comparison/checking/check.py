"""Checking a data set."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from whatwhere._storage.memory import Budget
from whatwhere.comparison.checking.describe import describe, unreadable
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.load import load_dataset
from whatwhere.results.result import Folder


@dataclass(frozen=True)
class Checked:
    table: pd.DataFrame
    """For each subject and area: stimuli, units, repeats, and tau-b between halves of the repeats."""
    notes: list[str]
    """Which files and variables were read, what was joined by what, and what was left out."""
    faults: list[str]
    """Stimuli that cannot be read."""


def check(
    dataset: Dataset | Folder, *, seed: int = 0, memory: str | int | None = None, **options: Any
) -> Checked:
    """Say what was understood of a data set, and read every stimulus, without running a model.

    Parameters
    ----------
    dataset
        A folder, or a loaded data set.
    seed
        For the halves of the repeats.
    memory
        A budget such as "8GB". By default half of what is free.
    **options
        As for `load_dataset`: `subjects`, `areas`, `variable`, `orientation`, `white` and so on.

    Returns
    -------
    Checked
        A table of subjects and areas, notes, and the stimuli that cannot be read.
    """
    data = load_dataset(dataset, **options)
    table, notes = describe(data, seed, Budget(memory))
    return Checked(table, notes, unreadable(data))
