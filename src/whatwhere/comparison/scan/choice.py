"""Choosing each model's layer for many matrices, on other stimuli than score it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Scores:
    """Each model's held-out score for each of one subject's matrices."""

    score: FloatArray
    """(n_models, n_matrices)"""
    resampled: FloatArray
    """(n_models, n_matrices, 2, n_resamples), as in `Estimate`."""
    chosen: IntArray
    """(n_layers, n_matrices) how many folds chose each layer."""
    overall: FloatArray
    """(n_layers, n_matrices) on all stimuli; NaN where that was not needed."""

    @classmethod
    def joined(cls, blocks: Sequence[Scores]) -> Scores:
        fields = zip(*(vars(block).values() for block in blocks), strict=True)
        return cls(*(np.concatenate(arrays, axis=1) for arrays in fields))


def choose_layers(
    overall: FloatArray,
    by_fold: FloatArray,
    resampled: FloatArray,
    *,
    models: Collection[slice],
    always_split: bool,
) -> Scores:
    """Do for many matrices at once what `stats.held_out.hold_out` does for one.

    Parameters
    ----------
    overall : (n_matrices, n_layers)
    by_fold : (n_folds, n_matrices, n_layers)
    resampled : (n_resamples, n_folds, n_matrices, n_layers)
    models
        Each model's layers.
    always_split
        If not, a model of one layer gets its `overall` score.
    """
    n_models = len(models)
    scores = Scores(
        score=np.empty((n_models, len(overall))),
        resampled=np.empty((n_models, len(overall), 2, len(resampled)), np.float32),
        chosen=np.ones(overall.T.shape, np.uint16),
        overall=overall.T,
    )
    for model, layers in enumerate(models):
        n_layers = layers.stop - layers.start
        if n_layers == 1 and not always_split:
            scores.score[model] = overall[:, layers.start]
            continue
        choice, has_choice = _choose(by_fold[..., layers])
        scores.score[model] = _mean_of_chosen(by_fold[..., layers], choice, has_choice)
        is_chosen = (choice == np.arange(n_layers)[:, None, None]) & has_choice
        scores.chosen[layers] = is_chosen.sum(axis=1)
        draws = resampled[..., layers]
        new_choice, has_choice = _choose(draws)
        scores.resampled[model, :, 0] = _mean_of_chosen(draws, new_choice, has_choice).T
        scores.resampled[model, :, 1] = _mean_of_chosen(draws, choice[None], has_choice).T
    return scores


def _choose(scores: FloatArray) -> tuple[IntArray, BoolArray]:
    """Give each fold the layer that is best in the other half of its split, if there is one.

    `scores` is (..., n_folds, n_matrices, n_layers), and both answers lack the last axis.
    """
    mates = np.arange(scores.shape[-3]) ^ 1
    known = np.where(np.isnan(scores), -np.inf, scores)
    best = known.argmax(axis=-1)
    has_best = np.take_along_axis(known, best[..., None], axis=-1)[..., 0] > -np.inf
    return best[..., mates, :], has_best[..., mates, :]


def _mean_of_chosen(scores: FloatArray, choice: IntArray, has_choice: BoolArray) -> FloatArray:
    """(..., n_matrices) the mean over folds, with arguments as `_choose` takes and gives them."""
    by_fold = np.take_along_axis(scores, choice[..., None], axis=-1)[..., 0]
    is_scored = has_choice & ~np.isnan(by_fold)
    with np.errstate(invalid="ignore"):
        return np.where(is_scored, by_fold, 0).sum(axis=-2, dtype=float) / is_scored.sum(axis=-2)
