"""What a result records of its data set."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from whatwhere.datasets.dataset import Dataset, Matrices, Recording

_WINDOW_DECIMALS = 4
"""Finer than this, windows differ only by how their times were rounded."""


def dataset_record(dataset: Dataset, **digests: str) -> dict[str, Any]:
    """Describe a data set, with the `digests` of those parts of it that were used."""
    return {
        "name": dataset.name,
        "simulated": dataset.simulated,
        "n_stimuli": len(dataset.stimuli),
        "subjects": list(dataset.subjects),
        "citations": list(dataset.citations),
        "windows": _windows(dataset),
        **digests,
    }


def _windows(dataset: Dataset) -> list[dict[str, Any]]:
    """List each response window, in seconds after onset, with the subjects that have it."""
    subjects = defaultdict(list)
    for name, subject in dataset.subjects.items():
        for window in dict.fromkeys(_windows_of(subject)):
            subjects[window].append(name)
    return [
        {"start": start, "stop": stop, "varies": varies, "subjects": names}
        for (start, stop, varies), names in subjects.items()
    ]


def _windows_of(subject: Recording | Matrices) -> Iterator[tuple[float, float, bool]]:
    """Yield the median start and stop, and whether they vary between trials."""
    if isinstance(subject, Matrices):
        windows = [np.array([matrix.window]) for matrix in subject.areas.values() if matrix.window]
    elif "window_start" in subject.trials:
        windows = [np.column_stack(subject.window_bounds)[subject.stimulus >= 0]]
    else:
        windows = []
    for bounds in windows:  # (n_trials, 2)
        start, stop = np.nanmedian(bounds, axis=0).round(_WINDOW_DECIMALS).tolist()
        spread = np.nanmax(bounds, axis=0) - np.nanmin(bounds, axis=0)
        yield start, stop, bool(spread.max() > 10**-_WINDOW_DECIMALS)
