"""The model's side of RSA: the Gram matrices of its layers, from which similarities follow."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.stats.similarity import MIN_UNITS, Gram, above_diagonal

if TYPE_CHECKING:
    from whatwhere.features.source import FeatureSource
    from whatwhere.features.stored import StoredLayer

_BYTES_PER_GRAM_ENTRY = 8
_BYTES_PER_RANKED_PAIR = 24


def layer_grams(
    source: FeatureSource,
    stimuli: Sequence[Stimulus],
    stimuli_digest: str,
    subsets: Sequence[IntArray],
) -> tuple[dict[str, list[Gram]], list[str]]:
    """Give each usable layer's Gram matrix in each subset, and notes on the other layers."""
    sizes = [len(subset) ** 2 for subset in subsets]
    per_layer = _BYTES_PER_GRAM_ENTRY * sum(sizes) + _BYTES_PER_RANKED_PAIR * max(sizes) // 2
    n_layers = len(source.layers)
    source.budget.require(n_layers * per_layer, f"RSA on {n_layers} layers of {source.name}")

    usable = {}
    unusable = defaultdict(list)
    for layer, stored in source.stored(stimuli, stimuli_digest):
        grams = _grams(stored, subsets, source.budget)
        if grams is None:
            unusable[f"fewer than {MIN_UNITS} features, and not two categories"].append(layer)
        elif not all(np.isfinite(gram.products).all() for gram in grams):
            unusable["values that are not finite"].append(layer)
        elif any(_is_flat(gram.similarity()) for gram in grams):
            unusable["the same similarity for every pair of stimuli"].append(layer)
        else:
            usable[layer] = grams

    notes = [f"{some(layers)} left out, for having {fault}." for fault, layers in unusable.items()]
    if not usable:
        raise InputError(f"No layer of {source.name} can be scored: {' '.join(notes)}")
    # Layers that were cached come first from `stored`; this restores the model's order.
    return {layer: usable[layer] for layer in source.layers if layer in usable}, notes


def _grams(stored: StoredLayer, subsets: Sequence[IntArray], budget: Budget) -> list[Gram] | None:
    """None for a layer too narrow for a correlation, unless it holds two categories."""
    if stored.n_features >= MIN_UNITS:
        with np.errstate(invalid="ignore", over="ignore"):
            return [
                Gram.from_chunks(stored.column_chunks(rows, budget), len(rows)) for rows in subsets
            ]
    values = stored.load().reshape(stored.shape[0], -1)
    patterns, category = np.unique(values, axis=0, return_inverse=True)
    if len(patterns) != 2:
        return None
    one_hot = np.eye(2)[category]
    return [Gram.from_chunks([one_hot[rows]], len(rows)) for rows in subsets]


def _is_flat(matrix: FloatArray) -> bool:
    """Whether no two known similarities differ."""
    pairs = above_diagonal(matrix)
    return not np.fmax.reduce(pairs) > np.fmin.reduce(pairs)
