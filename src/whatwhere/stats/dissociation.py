"""Whether one pathway is the better at one task, and another at a second."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere.stats.inference import TestResult, mean_of_sample

MIN_GROUPS = 4


@dataclass(frozen=True)
class Dissociation:
    accuracies: list[list[TestResult]]
    """Of each pathway, in each task."""
    pathways: tuple[int, int]
    """The one that leans most to the first task, and the one that leans most to the second."""
    leads: tuple[TestResult, TestResult]
    """Of each over the other, in accuracy at its own task."""
    index: TestResult
    """The mean of the two leads."""

    @property
    def double(self) -> bool:
        return all(lead.low > 0 for lead in self.leads)


def dissociation(accuracy: Callable[[BoolArray], FloatArray], groups: IntArray) -> Dissociation:
    """A quarter of the groups name the pathways, so that equal ones have an index of zero.

    The rest give the leads. Intervals are a jackknife's over those groups, with the classifiers
    fitted again each time: over test trials alone, they covered in 78% of simulations.

    Parameters
    ----------
    accuracy
        From the trials to use, to cross-validated (n_pathways, 2) accuracies.
    groups : (n_trials,)
        Equal parts, numbered from 0.
    """
    choosing = groups < (groups.max() + 1) // MIN_GROUPS
    order = np.argsort(np.diff(accuracy(choosing))[:, 0], kind="stable")
    first, second = int(order[0]), int(order[-1])
    left_out = np.unique(groups[~choosing])
    fits = np.stack([accuracy(~choosing & (groups != group)) for group in (-1, *left_out)], axis=-1)
    leads = (fits[first] - fits[second]) * [[1], [-1]]
    return Dissociation(
        [[_jackknife(task).within(0, 1) for task in pathway] for pathway in fits],
        (first, second),
        (_jackknife(leads[0]).within(-1, 1), _jackknife(leads[1]).within(-1, 1)),
        _jackknife(leads.mean(axis=0)).within(-1, 1),
    )


def _jackknife(values: FloatArray) -> TestResult:
    """From the value on all groups, and then without each."""
    whole, others = values[0], values[1:]
    pseudo = whole + (len(others) - 1) * (others.mean() - others)
    return replace(mean_of_sample(pseudo), value=float(whole))
