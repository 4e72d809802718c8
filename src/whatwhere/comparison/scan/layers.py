"""The models' side: every layer's matrix, kept after its network is gone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere.comparison.rsa.layer_grams import LayerMatrix, layer_grams
from whatwhere.comparison.set_up import SetUp
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.stats.similarity import above_diagonal


class Layers:
    """The layers of all models in one list, so that each brain matrix is sorted only once."""

    def __init__(
        self,
        prepared: SetUp,
        stimuli: Sequence[Stimulus],
        subsets: Sequence[IntArray],
        distance: str,
    ) -> None:
        self.names: list[str] = []
        self.of_model: dict[str, slice] = {}
        """Where each model's layers are in `names`."""
        self.groups: dict[str, list[int]] = {}
        """For each name in the tables: the number of its model, or of each of its seeds."""
        self.records: dict[str, Any] = {}
        self.notes = list(prepared.lineup.notes)
        self._matrices: list[list[LayerMatrix]] = []
        stimuli_digest = prepared.job.stimuli_digest
        for number, spec in enumerate(prepared.sources.specs):
            source = prepared.sources.lazy_source(spec)
            matrices, notes = layer_grams(source, stimuli, stimuli_digest, subsets, distance)
            self.of_model[spec.name] = slice(len(self.names), len(self.names) + len(matrices))
            self.names += matrices
            self._matrices += matrices.values()
            self.groups.setdefault(spec.row, []).append(number)
            self.records[spec.name] = source.record()
            self.notes += [f"{spec.name}: {note}" for note in notes]
            # Otherwise this network would stay in memory while the next one loads.
            del source

    @property
    def seeds(self) -> dict[str, list[str]]:
        """The members of each group of seeds."""
        models = list(self.of_model)
        groups = {name: members for name, members in self.groups.items() if len(members) > 1}
        return {name: [models[member] for member in members] for name, members in groups.items()}

    @property
    def with_choice(self) -> list[str]:
        """The models that have several layers."""
        return [name for name, layers in self.of_model.items() if layers.stop > layers.start + 1]

    def pairs(self, subset: int, present: BoolArray) -> FloatArray:
        """(n_layers, n_pairs) similarities, with features centred over the `present` stimuli."""
        pairs = [above_diagonal(layer[subset].similarity(present)) for layer in self._matrices]
        return np.nan_to_num(np.stack(pairs), copy=False)

    def mean_over_seeds(self, by_model: FloatArray) -> FloatArray:
        """From (n_models, ...) to (n_groups, ...)."""
        if len(self.groups) == len(by_model):
            return by_model
        return np.stack([by_model[members].mean(axis=0) for members in self.groups.values()])

    def most_chosen(self, group: str, chosen: IntArray) -> str:
        """Name the layer of `group` that was chosen most often, by counts of (n_layers,)."""
        counts: dict[str, int] = {}
        slices = list(self.of_model.values())
        for member in self.groups[group]:
            for name, count in zip(self.names[slices[member]], chosen[slices[member]], strict=True):
                counts[name] = counts.get(name, 0) + int(count)
        return max(counts, key=counts.__getitem__)
