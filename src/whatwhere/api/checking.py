"""Checking a data set."""

from dataclasses import dataclass

import pandas as pd

from whatwhere.analysis.check import describe, unreadable
from whatwhere.api.result import Folder
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.load import load_dataset
from whatwhere.storage.memory import Budget


@dataclass(frozen=True)
class Checked:
    table: pd.DataFrame
    """For each subject and area: stimuli, units, repeats, and tau-b between halves of the repeats."""
    notes: list[str]
    faults: list[str]
    """Stimuli that cannot be read."""


def check(dataset: Dataset | Folder, *, seed: int = 0, memory: str | int | None = None) -> Checked:
    """Say what was understood of a data set, and read every stimulus, without running a model."""
    data = load_dataset(dataset)
    return Checked(*describe(data, seed, Budget(memory)), unreadable(data))
