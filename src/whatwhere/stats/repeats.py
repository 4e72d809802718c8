"""Trials grouped by the stimulus they showed."""

import numpy as np
from scipy.sparse import csr_array

from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray


def sum_by_stimulus(
    responses: FloatArray, stimulus: IntArray, n_stimuli: int
) -> tuple[FloatArray, FloatArray]:
    """The sum of the recorded repeats, and their number: both (n_stimuli, n_units).

    Parameters
    ----------
    responses : (n_trials, n_units)
        NaN marks what was not recorded.
    stimulus : (n_trials,)
        From 0; a trial marked -1 is left out.
    """
    trials = np.flatnonzero(stimulus >= 0)
    ones = np.ones(len(trials), responses.dtype)
    shown = csr_array((ones, (stimulus[trials], trials)), shape=(n_stimuli, len(stimulus)))
    missing = np.isnan(responses)
    if missing.any():
        total = shown @ np.where(missing, 0, responses)
        return total, shown @ (~missing).astype(responses.dtype)
    total = shown @ responses
    return total, np.broadcast_to(shown.sum(axis=1)[:, None], total.shape)


def mean_by_stimulus(responses: FloatArray, stimulus: IntArray, n_stimuli: int) -> FloatArray:
    """The mean of the recorded repeats, or NaN; arguments as for `sum_by_stimulus`."""
    total, count = sum_by_stimulus(responses, stimulus, n_stimuli)
    with np.errstate(invalid="ignore"):
        return total / count


def split_repeats(stimulus: IntArray, rng: np.random.Generator) -> tuple[IntArray, IntArray]:
    """Two copies of `stimulus`, each with the other's half of every stimulus's repeats at -1."""
    order = np.lexsort((rng.random(len(stimulus)), stimulus))
    second = np.empty(len(stimulus), bool)
    second[order] = np.arange(len(stimulus)) % 2 != rng.integers(2)
    return np.where(second, -1, stimulus), np.where(second, stimulus, -1)


def varying_units(responses: FloatArray) -> BoolArray:
    """Which columns of (n_rows, n_units) hold at least two different recorded values."""
    return np.fmax.reduce(responses, axis=0) > np.fmin.reduce(responses, axis=0)


def repeat_numbers(stimulus: IntArray) -> IntArray:
    """For each trial, how many earlier ones showed the same stimulus."""
    order = np.argsort(stimulus, kind="stable")
    numbers = np.empty(len(stimulus), np.int64)
    first_of_stimulus = np.searchsorted(stimulus[order], stimulus[order])
    numbers[order] = np.arange(len(stimulus)) - first_of_stimulus
    return numbers
