"""Designs of a few conditions. Their stimuli are no sample, so results generalise over subjects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whatwhere._utils.arrays import BoolArray, FloatArray
from whatwhere.stats import design
from whatwhere.stats.held_out import LayerScores, weighted_mean
from whatwhere.stats.similarity import above_diagonal

MIN_FOR_HALVES = 2 * design.MIN_FOR_SCORE
"""The stimuli that halves of them, or permutations of them, need."""
_N_CHOICES = 50


def whole_plan(plan: design.Plan, present: BoolArray) -> design.Plan:
    """Score on all the stimuli of `present`. The layer must then be chosen on other data."""
    folds = np.stack([present, present])
    return replace(plan, folds=folds, null_folds=folds)


def is_categorical(matrix: FloatArray) -> bool:
    """Whether the pairs of an (n, n) matrix fall into a few levels, as those of a factor do."""
    return len(np.unique(above_diagonal(matrix))) <= len(matrix)


def choose_across_subjects(
    subjects: Sequence[LayerScores], rng: np.random.Generator | None
) -> list[LayerScores]:
    """Let the mean of the other subjects choose each subject's layer, after `whole_plan`.

    With `rng`, the resamples are halves of those others. They vary nothing but that choice.
    """
    chosen = []
    for index, scores in enumerate(subjects):
        others = [*subjects[:index], *subjects[index + 1 :]]
        resampled = scores.resampled[:, :0]
        if rng is not None and len(others) > 1:
            halves = design.random_halves(np.zeros(len(others), int), _N_CHOICES, rng)
            by_other = np.nan_to_num([other.observed[1, 0] for other in others])
            # (n_halves, n_folds, n_layers)
            by_half = np.tensordot(halves.astype(np.float32), by_other, axes=1)
            resampled = np.stack([by_half, np.broadcast_to(scores.observed[1], by_half.shape)])
        observed = _chosen_by([other.observed for other in others], scores.observed)
        null = _chosen_by([other.null for other in others], scores.null)
        chosen.append(LayerScores(scores.overall, observed, resampled, null))
    return chosen


def _chosen_by(others: Sequence[FloatArray], draws: FloatArray) -> FloatArray:
    """A field of `LayerScores`, with the scores that choose taken from the `others`."""
    alike = [other[1] for other in others if other.shape == draws.shape]
    if not draws.size or not alike:
        return draws[:, :0]
    mean = weighted_mean(alike, [1.0] * len(alike))
    return np.stack([mean, draws[1]])
