"""A brain's matrix against many layers' matrices, on every draw of a design."""

import numpy as np
from numba import njit

from whatwhere.arrays import BoolArray, FloatArray, IntArray
from whatwhere.parallel import thread_spans
from whatwhere.stats.design import MIN_FOR_SCORE, Plan
from whatwhere.stats.held_out import LayerScores
from whatwhere.stats.rank_correlation import METRICS, Ranks, correlate_in_order, rank

_MIN_PAIRS = MIN_FOR_SCORE * (MIN_FOR_SCORE - 1) // 2


def score_layers(
    layers: Ranks, brain: FloatArray, present: BoolArray, plan: Plan, metric: str
) -> LayerScores:
    """Score every layer in every fold of `plan`.

    Parameters
    ----------
    layers
        The ranked entries above the diagonal of each layer's (n, n) matrix.
    brain : (n_present, n_present)
        Similarities among the stimuli of `present`, (n,).
    """
    n, stimuli = len(present), np.flatnonzero(present).astype(np.int32)
    rows, columns = np.triu_indices(len(stimuli), 1)
    ranked = rank(brain[rows, columns][None])
    first, second = stimuli[rows[ranked.order[0]]], stimuli[columns[ranked.order[0]]]

    def scores(folds: BoolArray, maps: IntArray) -> FloatArray:
        """(n_maps, n_folds, n_layers)"""
        out = np.empty((len(folds), len(maps), len(layers.code)), np.float32)
        inside = [fold[first] & fold[second] for fold in folds]
        pairs = [(first[keep], second[keep], ranked.first[0][keep]) for keep in inside]
        maps, index = maps.astype(np.int32), METRICS.index(metric)

        def fill(part: slice) -> None:
            for fold, own in enumerate(pairs):
                _score_maps(*own, maps[part], layers, index, out[fold, part])

        thread_spans(fill, len(maps))
        return out.transpose(1, 0, 2)

    identity = np.arange(n)[None]
    return LayerScores.from_halves(
        overall=scores(present[None], identity)[0, 0],
        observed=scores(plan.folds, identity),
        resampled=scores(plan.folds, np.where(plan.resamples, identity, -1)),
        null=scores(plan.null_folds, plan.null_maps),
    )


@njit(nogil=True, cache=True)
def _score_maps(
    first: IntArray,
    second: IntArray,
    level: IntArray,
    maps: IntArray,
    layers: Ranks,
    metric: int,
    out: FloatArray,
) -> None:
    """Each map gives the model's stimulus for each of the brain's, or -1 to leave it out."""
    n = maps.shape[1]
    entries, levels = np.empty(len(first) + 1, np.uint32), np.empty(len(first) + 1, np.uint32)
    for draw in range(len(maps)):
        kept, mapped = 0, maps[draw]
        for pair in range(len(first)):
            a, b = mapped[np.uint32(first[pair])], mapped[np.uint32(second[pair])]
            low, high = min(a, b), max(a, b)
            # Written whether kept or not: a branch here could not be predicted.
            entries[np.uint32(kept)] = (low * (2 * n - low - 3) >> 1) + high - 1
            levels[np.uint32(kept)] = level[pair]
            kept += low >= 0
        if kept < _MIN_PAIRS:
            out[draw] = np.nan
        else:
            correlate_in_order(entries[:kept], levels[:kept], layers, metric, out[draw])
