"""Choosing a layer on some data and scoring it on other data."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere.stats.inference import Estimate


@dataclass(frozen=True)
class LayerScores:
    """Every layer's scores for one subject and area.

    But for `overall`, each field is (2, n_draws, n_folds, n_layers): first the scores that choose
    a fold's layer, then those on the data held out from that choice.
    """

    overall: FloatArray
    """(n_layers,)"""
    observed: FloatArray
    """One draw."""
    resampled: FloatArray
    null: FloatArray

    @classmethod
    def average(cls, parts: Sequence[LayerScores], weights: Sequence[float]) -> LayerScores:
        """Join disjoint subsets of the stimuli. One too small for a kind of draw is left out."""

        def mean(name: str) -> FloatArray:
            arrays = [getattr(part, name) for part in parts]
            full = [i for i, array in enumerate(arrays) if array.size] or [0]
            stack = np.stack([arrays[i] for i in full])
            weight = np.array(weights)[full].reshape(-1, *[1] * (stack.ndim - 1)) * ~np.isnan(stack)
            with np.errstate(invalid="ignore"):
                return np.nansum(stack * weight, axis=0) / weight.sum(axis=0)

        return parts[0] if len(parts) == 1 else cls(*(mean(field.name) for field in fields(cls)))


def with_mates(scores: FloatArray) -> FloatArray:
    """A field of `LayerScores` from (n_draws, n_folds, n_layers): each fold's mate chooses its layer."""
    return np.stack([scores[:, np.arange(scores.shape[1]) ^ 1], scores])


@dataclass(frozen=True)
class HeldOut:
    estimate: Estimate
    chosen: IntArray
    """(n_layers,) the number of folds that chose each layer."""
    share: FloatArray
    """(n_layers,) the share of resampled folds that chose each layer; as `chosen` without any."""


def hold_out(scores: LayerScores, candidates: IntArray) -> HeldOut:
    """The score of the best of the `candidates` layers, chosen anew in each fold of each draw."""

    def choose(draws: FloatArray) -> IntArray:
        return candidates[np.nan_to_num(draws[0][..., candidates], nan=-np.inf).argmax(axis=-1)]

    def score(draws: FloatArray, choice: IntArray) -> FloatArray:
        held = np.take_along_axis(draws[1], choice[..., None], axis=-1)[..., 0].astype(np.float64)
        held[np.isnan(draws[0][..., candidates]).all(axis=-1)] = np.nan
        with np.errstate(invalid="ignore"):
            return np.nansum(held, axis=1) / (~np.isnan(held)).sum(axis=1)

    choice, again = choose(scores.observed), choose(scores.resampled)
    estimate = Estimate(
        score=float(score(scores.observed, choice)[0]),
        resampled=np.stack([score(scores.resampled, again), score(scores.resampled, choice)]),
        null=score(scores.null, choose(scores.null)),
    )
    n_layers, spread = len(scores.overall), (again if again.size else choice).ravel()
    return HeldOut(
        estimate,
        np.bincount(choice.ravel(), minlength=n_layers),
        np.bincount(spread, minlength=n_layers) / len(spread),
    )
