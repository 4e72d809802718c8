"""The matrix of a set of trials, by any of the distances. Larger is always more alike."""

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere.stats.crossnobis import crossnobis
from whatwhere.stats.repeats import mean_by_stimulus
from whatwhere.stats.similarity import euclidean_similarity, similarity_matrix
from whatwhere.stats.ties import rejoin_ties

CORRELATION = "correlation"
EUCLIDEAN = "euclidean"
CROSSNOBIS = "crossnobis"
DISTANCES = (CORRELATION, EUCLIDEAN, CROSSNOBIS)


def trial_similarity(
    responses: FloatArray,
    stimulus: IntArray,
    n_stimuli: int,
    distance: str = CORRELATION,
    run: IntArray | None = None,
) -> tuple[IntArray, FloatArray]:
    """Give the (n_seen,) stimuli that have responses, and their (n_seen, n_seen) similarities.

    Parameters
    ----------
    responses : (n_trials, n_units)
        NaN marks what was not recorded.
    stimulus : (n_trials,)
        From 0; -1 leaves a trial out.
    run : (n_trials,)
        For crossnobis, which without it cross-validates over repeats.
    """
    means = mean_by_stimulus(responses, stimulus, n_stimuli)
    seen = np.flatnonzero(~np.isnan(means).all(axis=1))
    if not len(seen):
        return seen, np.empty((0, 0))
    if distance == CROSSNOBIS:
        distances = crossnobis(responses, stimulus, n_stimuli, run)
        return seen, rejoin_ties(-distances[np.ix_(seen, seen)])
    return seen, pattern_similarity(means[seen], distance)


def pattern_similarity(patterns: FloatArray, distance: str) -> FloatArray:
    """(n, n) for (n, n_units) patterns without trials, whose crossnobis distance is Euclidean."""
    if distance == CORRELATION:
        return similarity_matrix(patterns)
    return euclidean_similarity(patterns)


def padded(matrix: FloatArray, stimuli: IntArray, n_stimuli: int) -> FloatArray:
    """(n_stimuli, n_stimuli) from the matrix of some `stimuli`, with NaN for the others."""
    whole = np.full((n_stimuli, n_stimuli), np.nan)
    whole[np.ix_(stimuli, stimuli)] = matrix
    return whole
