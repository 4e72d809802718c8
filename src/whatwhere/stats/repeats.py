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


def gap_patterns(responses: FloatArray) -> IntArray | None:
    """(n_trials,) the same number for trials that lack the same units; None if none lacks any."""
    missing = np.isnan(responses)
    if not missing.any():
        return None
    return np.unique(np.packbits(missing, axis=1), axis=0, return_inverse=True)[1].ravel()


def split_repeats(
    stimulus: IntArray, rng: np.random.Generator, gaps: IntArray | None = None
) -> tuple[IntArray, IntArray]:
    """Two copies of `stimulus`, each with the other's half of every stimulus's repeats at -1.

    Trials with the same `gaps`, from `gap_patterns`, are halved among themselves. Otherwise a unit
    that only one session has could have all its repeats on one side.
    """
    keys = [rng.random(len(stimulus)), stimulus]
    if gaps is not None:
        keys.insert(1, rng.random(gaps.max() + 1)[gaps])
    order = np.lexsort(keys)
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
