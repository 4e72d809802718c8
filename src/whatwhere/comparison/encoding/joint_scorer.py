"""What `given=` and `partition` share: models at their chosen layers, to be fitted together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from whatwhere._storage.hashing import digest
from whatwhere._utils.arrays import FloatArray
from whatwhere.comparison.encoding.joint import AreaGroup, JointRegression, joint_peak_bytes
from whatwhere.comparison.encoding.regression import N_COMPONENTS
from whatwhere.comparison.encoding.scorer import EncodingScorer
from whatwhere.comparison.encoding.targets import Targets, by_split
from whatwhere.comparison.method import Job
from whatwhere.comparison.scores import ALL_LAYERS, Place
from whatwhere.datasets.dataset import Dataset
from whatwhere.features.stored import StoredLayer, layer_writer
from whatwhere.results.tables import table_of

if TYPE_CHECKING:
    from whatwhere.features.source import FeatureSource

_VERSION = 1
"""Raise this when a change alters the components that are kept in the cache."""
_DRIFT_NOTE = (
    "The p of what a model adds or shares is withheld: drift along the order of trials can pass for "
    "either, and no null allows for that."
)


@dataclass(frozen=True)
class Band:
    """One layer's principal components, on disk, for the subjects who saw the same stimuli."""

    layer: str
    key: str
    components: StoredLayer


@dataclass(frozen=True)
class ChosenLayers:
    """A model at the layer that it is given alone, in each subject and area."""

    name: str
    bands: dict[Place, Band]
    scores: dict[Place, float]
    """Its R² on the test stimuli, alone."""
    notes: list[str]


class JointScorer(EncodingScorer):
    """The splits and draws of encoding, for a score that is a difference between two fits.

    No permutation is an exact null for such a score, so it must also be above zero by its error.
    """

    def __init__(self, dataset: Dataset, job: Job) -> None:
        super().__init__(dataset, job)
        for area, facts in self.areas.items():
            sampling = replace(facts.sampling, approximate_null=True)
            self.areas[area] = replace(facts, sampling=sampling)
        self.settings["tested_against_zero"] = True
        if job.dependence.drift:
            self.notes.append(_DRIFT_NOTE)

    def choose_layers(self, source: FeatureSource) -> ChosenLayers:
        """Choose as `compare` does, on the training stimuli, and keep those layers' components."""
        alone = self.score(source)
        held_outs = {place: held_out[ALL_LAYERS] for place, held_out in alone.held_out.items()}
        layers = {place: alone.layers[each.chosen.argmax()] for place, each in held_outs.items()}
        bands: dict[Place, Band] = {}
        stimuli = self.dataset.stimuli
        distinct = dict.fromkeys(layers.values())
        for layer, stored in source.stored(stimuli, self.job.stimuli_digest, distinct):
            for sharing in by_split(self.subjects):
                places = [(subject.name, area) for subject in sharing for area in subject.members]
                places = [place for place in places if layers[place] == layer]
                if places:
                    bands |= dict.fromkeys(places, self._band(source, layer, stored, sharing[0]))
        scores = {place: each.estimate.score for place, each in held_outs.items()}
        notes = [f"{source.name}: {note}" for note in alone.notes]
        return ChosenLayers(source.name, bands, scores, notes)

    def _is_testable(self) -> bool:
        return not self.job.dependence.drift

    def _band(
        self, source: FeatureSource, layer: str, stored: StoredLayer, subject: Targets
    ) -> Band:
        layer_key = source.key(layer, self.job.stimuli_digest)
        key = digest("components", _VERSION, N_COMPONENTS, layer_key, subject.split_digest)
        entry = self.job.cache.open(key)
        if entry is None:
            components = self._components(stored, subject)
            with layer_writer(self.job.cache, key, components.shape) as writer:
                writer.write(np.ascontiguousarray(components))
            entry = writer.entry
        return Band(layer, key, StoredLayer(entry))

    def _area_groups(
        self, subject: Targets, models: Sequence[ChosenLayers]
    ) -> Iterator[tuple[AreaGroup, list[Band]]]:
        """Yield the areas in which all `models` have the same layers, and those layers."""
        areas_by_layers = defaultdict(list)
        for area in subject.members:
            layers = tuple(model.bands[subject.name, area].layer for model in models)
            areas_by_layers[layers].append(area)
        for areas in areas_by_layers.values():
            bands = [model.bands[subject.name, areas[0]] for model in models]
            yield AreaGroup(subject, areas), bands

    def _joint_regression(self, group: AreaGroup, bands: list[FloatArray]) -> JointRegression:
        subject = group.subject
        widths = [band.shape[1] for band in bands]
        needed = joint_peak_bytes(len(subject.stimuli), widths, len(group.rows))
        self.job.budget.require(needed, f"Fitting {len(bands)} models together to {subject.name}")
        return JointRegression(bands, len(subject.train), self._backend)


def chosen_layer_table(models: Sequence[ChosenLayers]) -> pd.DataFrame:
    """Give each model's layer in each subject and area, and its R² alone."""
    rows = []
    for model in models:
        for (subject, area), score in model.scores.items():
            layer = model.bands[subject, area].layer
            names = {"model": model.name, "subject": subject, "area": area, "layer": layer}
            rows.append(names | {"score": score})
    return table_of(rows, "model subject area layer", "score")
