"""A brain's matrix against many layers' matrices, on every draw of a design."""

from typing import NamedTuple

import numpy as np

from whatwhere._kernels.compilation import bare
from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere._utils.parallel import spans, thread_spans
from whatwhere.stats.design import MIN_FOR_SCORE, Plan
from whatwhere.stats.held_out import LayerScores, over_plan
from whatwhere.stats.rank_correlation import Ranks, correlate_in_order, rank

_MIN_PAIRS = MIN_FOR_SCORE * (MIN_FOR_SCORE - 1) // 2
_ENTRIES_AT_ONCE = 1 << 18


class _Pairs(NamedTuple):
    """Pairs of stimuli, by the brain's ascending similarity. Every field is (n_pairs,)."""

    first: IntArray
    second: IntArray
    level: IntArray
    """Equal for pairs that are tied."""

    @classmethod
    def of_brain(cls, brain: FloatArray, present: BoolArray) -> _Pairs:
        stimuli = np.flatnonzero(present).astype(np.int32)
        rows, columns = np.nonzero(np.triu(np.isfinite(brain), 1))
        ranks = rank(brain[rows, columns][None])
        order = ranks.order[0]
        return cls(stimuli[rows[order]], stimuli[columns[order]], ranks.first[0])

    def within(self, fold: BoolArray) -> _Pairs:
        inside = fold[self.first] & fold[self.second]
        return _Pairs(self.first[inside], self.second[inside], self.level[inside])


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
    pairs = _Pairs.of_brain(brain, present)

    def scores(folds: BoolArray, maps: IntArray) -> FloatArray:
        """(n_maps, n_folds, n_layers)"""
        out = np.empty((len(folds), len(maps), len(layers.code)), np.float32)
        pairs_by_fold = [pairs.within(fold) for fold in folds]

        def fill(draws: slice) -> None:
            for fold, fold_pairs in enumerate(pairs_by_fold):
                out[fold, draws] = _score_maps(fold_pairs, maps[draws], layers, metric)

        thread_spans(fill, len(maps))
        return out.transpose(1, 0, 2)

    return over_plan(scores, present, plan)


def score_folds(
    layers: Ranks, brain: FloatArray, present: BoolArray, folds: BoolArray, metric: str
) -> FloatArray:
    """(n_folds, n_layers): as `score_layers`, with no draws, and in the calling thread."""
    maps = np.where(folds, np.arange(len(present)), -1)
    return _score_maps(_Pairs.of_brain(brain, present), maps, layers, metric).astype(np.float32)


def _score_maps(pairs: _Pairs, maps: IntArray, layers: Ranks, metric: str) -> FloatArray:
    """(n_maps, n_layers). A map gives the model's stimulus for each of the brain's, or -1."""
    out = np.empty((len(maps), len(layers.code)))
    # One spare place, for the kernel's write of a pair that it then drops.
    width = len(pairs.level) + 1
    for draws in spans(len(maps), _ENTRIES_AT_ONCE // width):
        batch = maps[draws].astype(np.int32)
        entries = np.empty((len(batch), width), np.uint32)
        levels = np.empty_like(entries)
        counts = np.empty(len(batch), np.int64)
        _list_mapped_pairs(*pairs, batch, entries, levels, counts)
        scores = correlate_in_order(entries, levels, counts, layers, metric)
        out[draws] = np.where(counts[:, None] < _MIN_PAIRS, np.nan, scores)
    return out


@bare
def _list_mapped_pairs(
    first: IntArray,
    second: IntArray,
    level: IntArray,
    maps: IntArray,
    entries: IntArray,
    levels: IntArray,
    counts: IntArray,
) -> None:
    """Fill `entries`, `levels` and `counts` for `correlate_in_order`, with a row for each map."""
    n_stimuli = maps.shape[1]
    for draw in range(len(maps)):
        mapped = maps[draw]
        n_kept = 0
        for pair in range(len(first)):
            a = mapped[np.uint32(first[pair])]
            b = mapped[np.uint32(second[pair])]
            row = min(a, b)
            column = max(a, b)
            place_above_diagonal = (row * (2 * n_stimuli - row - 3) >> 1) + column - 1
            # Written whether kept or not: a branch here could not be predicted.
            entries[draw, np.uint32(n_kept)] = place_above_diagonal
            levels[draw, np.uint32(n_kept)] = level[pair]
            n_kept += row >= 0
        counts[draw] = n_kept
