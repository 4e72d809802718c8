"""The model's side of RSA: the Gram matrices of its layers, from which similarities follow."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np

from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.stats.distance import CORRELATION
from whatwhere.stats.similarity import MIN_UNITS, Gram, above_diagonal, centred_on

if TYPE_CHECKING:
    from whatwhere.features.source import FeatureSource
    from whatwhere.features.stored import StoredLayer

_BYTES_PER_GRAM_ENTRY = 8
_BYTES_PER_RANKED_PAIR = 24


class LayerMatrix(Protocol):
    """A layer's similarities among the stimuli of one subset."""

    def similarity(self, centre_on: BoolArray | None = None) -> FloatArray:
        """(n, n), with any features centred over the stimuli of `centre_on`, (n,)."""

    def covariance(self, centre_on: BoolArray | None = None) -> FloatArray | None:
        """(n, n) If the brain's matrix is of correlations: the same before they are scaled."""


@dataclass(frozen=True)
class FixedMatrix:
    """Similarities that no centring changes: distances, or a model that came as a matrix."""

    values: FloatArray
    features: Gram | None = None
    """Of the features that a ready matrix stands for, where the brain's is of correlations."""

    def similarity(self, centre_on: BoolArray | None = None) -> FloatArray:
        return self.values

    def covariance(self, centre_on: BoolArray | None = None) -> FloatArray | None:
        return None if self.features is None else centred_on(self.features.products, centre_on)


type Layers = dict[str, list[LayerMatrix]]
"""Each layer's matrix in each subset."""


def layer_grams(
    source: FeatureSource,
    stimuli: Sequence[Stimulus],
    stimuli_digest: str,
    subsets: Sequence[IntArray],
    distance: str = CORRELATION,
    *,
    ready_as: Literal["matrix", "features", "both"] = "matrix",
) -> tuple[Layers, list[str]]:
    """Give each usable layer's matrix in each subset, and notes on the other layers.

    The brain's `distance` makes the model's Euclidean, unless it is the correlation. A model that
    came as a matrix is used as that "matrix", by the "features" that it stands for, or as the matrix
    with "both", for its `covariance`.
    """
    sizes = [len(subset) ** 2 for subset in subsets]
    per_layer = _BYTES_PER_GRAM_ENTRY * sum(sizes) + _BYTES_PER_RANKED_PAIR * max(sizes) // 2
    n_layers = len(source.layers)
    source.budget.require(n_layers * per_layer, f"RSA on {n_layers} layers of {source.name}")

    dissimilarities = None if ready_as == "features" else getattr(source, "dissimilarities", None)

    def each_layer() -> Iterator[tuple[str, list[LayerMatrix] | str]]:
        if dissimilarities is None:
            for layer, stored in source.stored(stimuli, stimuli_digest):
                yield layer, _matrices(stored, subsets, source.budget, distance)
            return
        grams: Sequence[Gram | None] = [None] * len(subsets)
        if ready_as == "both" and distance == CORRELATION:
            ((_, stored),) = source.stored(stimuli, stimuli_digest)
            grams = _grams(stored, subsets, source.budget)
        (layer,) = source.layers
        pairs = zip(subsets, grams, strict=True)
        yield layer, [FixedMatrix(-dissimilarities(rows), gram) for rows, gram in pairs]

    usable = {}
    unusable = defaultdict(list)
    for layer, matrices in each_layer():
        if isinstance(matrices, str):
            unusable[matrices].append(layer)
        elif any(is_flat(matrix.similarity()) for matrix in matrices):
            unusable["the same similarity for every pair of stimuli"].append(layer)
        else:
            usable[layer] = matrices

    notes = [f"{some(layers)} left out, for having {fault}." for fault, layers in unusable.items()]
    if not usable:
        raise InputError(f"No layer of {source.name} can be scored: {' '.join(notes)}")
    # Layers that were cached come first from `stored`; this restores the model's order.
    return {layer: usable[layer] for layer in source.layers if layer in usable}, notes


def matrix_by(gram: Gram, distance: str) -> LayerMatrix:
    """Give the model's side of the brain's `distance`."""
    return gram if distance == CORRELATION else FixedMatrix(gram.euclidean())


def _grams(stored: StoredLayer, subsets: Sequence[IntArray], budget: Budget) -> list[Gram]:
    with np.errstate(invalid="ignore", over="ignore"):
        return [Gram.from_chunks(stored.column_chunks(rows, budget), len(rows)) for rows in subsets]


def _matrices(
    stored: StoredLayer, subsets: Sequence[IntArray], budget: Budget, distance: str
) -> list[LayerMatrix] | str:
    """Give a layer's matrix in each subset, or else what it has that allows none."""
    if stored.n_features >= MIN_UNITS or distance != CORRELATION:
        grams = _grams(stored, subsets, budget)
        if not all(np.isfinite(gram.products).all() for gram in grams):
            return "values that are not finite"
        return [matrix_by(gram, distance) for gram in grams]
    values = stored.load().reshape(stored.shape[0], -1)
    patterns, category = np.unique(values, axis=0, return_inverse=True)
    if len(patterns) != 2:
        return f"fewer than {MIN_UNITS} features, and not two categories"
    one_hot = np.eye(2)[category]
    return [Gram.from_chunks([one_hot[rows]], len(rows)) for rows in subsets]


def is_flat(matrix: FloatArray) -> bool:
    """Whether no two known similarities differ."""
    pairs = above_diagonal(matrix)
    return not np.fmax.reduce(pairs) > np.fmin.reduce(pairs)
