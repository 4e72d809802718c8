"""The test against chance, corrected over windows or voxels by the maximum of each null draw."""

from collections.abc import Iterable

import numpy as np

from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.parallel import spans
from whatwhere.comparison.scan.layers import Layers
from whatwhere.comparison.scan.sample import Sample

type NullRanks = dict[Sample, FloatArray]
"""(n_matrices, n_null_pairs) for each sample of stimuli: the brain's ranks, times their weight."""

_ROUNDING = 1e-5
"""Draws that are equal, as a model of categories often makes them, must stay equal."""
_COLUMNS_AT_ONCE = 1024


def add_subject(total: NullRanks, subject: NullRanks, weight: float) -> None:
    """Add to a mean over subjects, in place. A correlation is linear in the brain's ranks."""
    for sample, ranks in subject.items():
        total[sample] = total.get(sample, 0) + np.float32(weight) * ranks


class MaximumTest:
    """One family of tests for each model: its places are an area's windows, or a map's voxels.

    The statistic of a place is the highest Spearman correlation that any of the model's layers has
    there. Each null draw takes that maximum too, so that choosing the layer gains nothing. It is a
    matrix product for all draws at once, where the held-out score would take hours.
    """

    def __init__(self, layers: Layers, n_places: int, budget: Budget) -> None:
        self._layers = layers
        self._budget = budget
        self._observed = np.full((len(layers.groups), n_places), np.nan, np.float32)
        self._maxima: list[FloatArray] = []
        """(n_groups, 1 + n_null) for each call of `add`."""

    def add(self, places: slice | IntArray, brain: NullRanks) -> None:
        """Take in the matrices of some places."""
        if not brain:
            return
        maxima = []
        for draws in self._batches_of_draws(brain):
            by_layer = sum(sample.null_correlations(brain[sample], draws) for sample in brain)
            statistic = self._best_layers(np.asarray(by_layer))
            maxima.append(statistic.max(axis=2))
            if draws.start == 0:
                self._observed[:, places] = statistic[:, 0]
        self._maxima.append(np.hstack(maxima))

    def corrected_p(self) -> FloatArray:
        """(n_groups, n_places): the share of draws, the true one among them, with a higher maximum."""
        p = np.full(self._observed.shape, np.nan)
        if not self._maxima:
            return p
        maxima = np.sort(np.max(self._maxima, axis=0), axis=1)
        for group, observed in enumerate(self._observed):
            n_lower = np.searchsorted(maxima[group], observed - _ROUNDING)
            p[group] = (maxima.shape[1] - n_lower) / maxima.shape[1]
        return np.where(np.isnan(self._observed), np.nan, p)

    def _batches_of_draws(self, brain: NullRanks) -> Iterable[slice]:
        n_layers = len(self._layers.names)
        per_draw = 8 * (n_layers + 3) * max(sum(ranks.shape) for ranks in brain.values())
        size = self._budget.how_many(per_draw, _COLUMNS_AT_ONCE // n_layers)
        return spans(len(next(iter(brain)).plan.null_maps), size)

    def _best_layers(self, by_layer: FloatArray) -> FloatArray:
        """From (n_draws, n_layers, n_places) to (n_groups, n_draws, n_places)."""
        by_model = [by_layer[:, layers].max(axis=1) for layers in self._layers.of_model.values()]
        return self._layers.mean_over_seeds(np.stack(by_model))
