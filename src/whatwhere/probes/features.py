"""The layers that probes read, and their features."""

from collections.abc import Sequence

import numpy as np

from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError
from whatwhere._utils.vocabulary import SHARED
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.features.extractor import Extractor


def pathway_layers(extractor: Extractor) -> dict[str, list[str]]:
    """Each pathway's layers in order, with the shared layers that come before its last."""
    pathway_of = {layer: extractor.pathway(layer) for layer in extractor.layers}
    pathways = [name for name in dict.fromkeys(pathway_of.values()) if name != SHARED]
    layers_of = {}
    for pathway in pathways or [SHARED]:
        layers = [layer for layer in pathway_of if pathway_of[layer] in (pathway, SHARED)]
        while pathway_of[layers[-1]] != pathway:
            layers.pop()
        layers_of[pathway] = layers
    return layers_of


def last_layers(extractor: Extractor) -> dict[str, str]:
    """Each pathway's last layer."""
    return {pathway: layers[-1] for pathway, layers in pathway_layers(extractor).items()}


def load_features(
    extractor: Extractor, stimuli: Sequence[Stimulus], stimuli_digest: str, layers: Sequence[str]
) -> dict[str, FloatArray]:
    """Each layer's (n_stimuli, n_features), in memory."""
    stored_layers = extractor.stored(stimuli, stimuli_digest, layers)
    features = {name: stored.load() for name, stored in stored_layers}
    if not all(np.isfinite(values).all() for values in features.values()):
        raise InputError(f"{extractor.name} gives values that are not finite.")
    return features
