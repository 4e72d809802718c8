"""A brain's matrix against many layers' matrices, on every draw of a design."""

from collections.abc import Callable

import numpy as np

from whatwhere._kernels.compilation import bare
from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere._utils.parallel import spans, thread_spans
from whatwhere.stats.design import MIN_FOR_SCORE, Plan
from whatwhere.stats.held_out import LayerScores, with_mates
from whatwhere.stats.rank_correlation import Ranks, correlate_in_order, rank

_MIN_PAIRS = MIN_FOR_SCORE * (MIN_FOR_SCORE - 1) // 2
_ENTRIES_AT_ONCE = 1 << 18

Pairs = tuple[IntArray, IntArray, IntArray]
"""Each pair's two stimuli and its level, in the brain's ascending order."""


def score_layers(
    layers: Ranks, brain: FloatArray, present: BoolArray, plan: Plan, metric: str
) -> LayerScores:
    """Score every layer in every fold of `plan`.

    Parameters
    ----------
    layers
        The ranked entries above the diagonal of each layer's (n, n) matrix.
    brain : (n_present, n_present)
        Similarities among the stimuli of `present`, (n,). A pair that is NaN is left out.
    """
    scores, identity = _scorer(layers, brain, present, metric), np.arange(len(present))[None]
    return LayerScores(
        overall=scores(present[None], identity)[0, 0],
        observed=with_mates(scores(plan.folds, identity)),
        resampled=with_mates(scores(plan.folds, np.where(plan.resamples, identity, -1))),
        null=with_mates(scores(plan.null_folds, plan.null_maps)),
    )


def score_folds(
    layers: Ranks, brain: FloatArray, present: BoolArray, folds: BoolArray, metric: str
) -> FloatArray:
    """(n_folds, n_layers): as `score_layers`, with no draws, and in the calling thread."""
    maps = np.where(folds, np.arange(len(present)), -1)
    return _scorer(layers, brain, present, metric, threads=False)(present[None], maps)[:, 0]


def _scorer(
    layers: Ranks, brain: FloatArray, present: BoolArray, metric: str, *, threads: bool = True
) -> Callable[[BoolArray, IntArray], FloatArray]:
    stimuli = np.flatnonzero(present).astype(np.int32)
    rows, columns = np.nonzero(np.triu(np.isfinite(brain), 1))
    ranked = rank(brain[rows, columns][None])
    first, second = stimuli[rows[ranked.order[0]]], stimuli[columns[ranked.order[0]]]

    def scores(folds: BoolArray, maps: IntArray) -> FloatArray:
        """(n_maps, n_folds, n_layers)"""
        out = np.empty((len(folds), len(maps), len(layers.code)), np.float32)
        inside = [fold[first] & fold[second] for fold in folds]
        pairs = [(first[keep], second[keep], ranked.first[0][keep]) for keep in inside]
        maps = maps.astype(np.int32)

        def fill(part: slice) -> None:
            for fold, fold_pairs in enumerate(pairs):
                out[fold, part] = _score_maps(fold_pairs, maps[part], layers, metric)

        if threads:
            thread_spans(fill, len(maps))
        else:
            fill(slice(None))
        return out.transpose(1, 0, 2)

    return scores


def _score_maps(pairs: Pairs, maps: IntArray, layers: Ranks, metric: str) -> FloatArray:
    """Each map gives the model's stimulus for each of the brain's, or -1 to leave it out."""
    out, width = np.empty((len(maps), len(layers.code))), len(pairs[0]) + 1
    for draws in spans(len(maps), _ENTRIES_AT_ONCE // width):
        entries, levels = np.empty((2, len(maps[draws]), width), np.uint32)
        counts = np.empty(len(entries), np.int64)
        _map_pairs(*pairs, maps[draws], entries, levels, counts)
        scores = correlate_in_order(entries, levels, counts, layers, metric)
        out[draws] = np.where(counts[:, None] < _MIN_PAIRS, np.nan, scores)
    return out


@bare
def _map_pairs(
    first: IntArray,
    second: IntArray,
    level: IntArray,
    maps: IntArray,
    entries: IntArray,
    levels: IntArray,
    counts: IntArray,
) -> None:
    n = maps.shape[1]
    for draw in range(len(maps)):
        kept, mapped = 0, maps[draw]
        for pair in range(len(first)):
            a, b = mapped[np.uint32(first[pair])], mapped[np.uint32(second[pair])]
            low, high = min(a, b), max(a, b)
            # Written whether kept or not: a branch here could not be predicted.
            entries[draw, np.uint32(kept)] = (low * (2 * n - low - 3) >> 1) + high - 1
            levels[draw, np.uint32(kept)] = level[pair]
            kept += low >= 0
        counts[draw] = kept
