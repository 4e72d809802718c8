"""Whether one pathway is the better at one task, and another at a second."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere.stats.inference import TestResult, mean_of_sample

MIN_GROUPS = 4


@dataclass(frozen=True)
class Dissociation:
    """How two pathways differ in two tasks."""

    accuracies: list[list[TestResult]]
    """Of each pathway, in each task."""
    pathways: tuple[int, int]
    """The one that leans most to the first task, and the one that leans most to the second."""
    leads: tuple[TestResult, TestResult]
    """Of each over the other, in accuracy at the task that it leans to."""
    index: TestResult
    """The mean of the two leads."""

    @property
    def double(self) -> bool:
        """Whether each of the two is clearly the better at its task."""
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
    lean_to_second_task = np.diff(accuracy(choosing))[:, 0]
    order = np.argsort(lean_to_second_task, kind="stable")
    first = int(order[0])
    second = int(order[-1])

    testing = ~choosing
    subsets = [testing, *(testing & (groups != group) for group in np.unique(groups[testing]))]
    # (n_pathways, 2, n_subsets)
    accuracies = np.stack([accuracy(trials) for trials in subsets], axis=-1)
    first_lead = accuracies[first, 0] - accuracies[second, 0]
    second_lead = accuracies[second, 1] - accuracies[first, 1]
    return Dissociation(
        accuracies=[[_jackknife(task).within(0, 1) for task in pathway] for pathway in accuracies],
        pathways=(first, second),
        leads=(_jackknife(first_lead).within(-1, 1), _jackknife(second_lead).within(-1, 1)),
        index=_jackknife((first_lead + second_lead) / 2).within(-1, 1),
    )


def _jackknife(values: FloatArray) -> TestResult:
    """From the value on all groups, and then without each."""
    whole = values[0]
    others = values[1:]
    pseudovalues = whole + (len(others) - 1) * (others.mean() - others)
    return replace(mean_of_sample(pseudovalues), value=float(whole))
