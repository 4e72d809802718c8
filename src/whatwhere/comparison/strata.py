"""Strata of stimuli, within which splits and permutations are drawn."""

import numpy as np

from whatwhere._utils.arrays import IntArray
from whatwhere.datasets.dataset import Dataset, Recording
from whatwhere.stats import design


def stimulus_strata(dataset: Dataset) -> IntArray:
    """(n_stimuli,) Stimuli that the same subjects saw share a number."""
    # The extra column takes the trials that are left out, whose stimulus is -1.
    seen = np.zeros((len(dataset.subjects), len(dataset.stimuli) + 1), bool)
    for row, subject in zip(seen, dataset.subjects.values(), strict=True):
        if isinstance(subject, Recording):
            row[subject.stimulus] = True
        else:
            for matrix in subject.areas.values():
                row[matrix.stimuli] = True
    return design.strata(seen[:, :-1])
