"""A network that an earlier call described, and that is loaded only if its features are missing."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from whatwhere._storage.cache import Cache
from whatwhere._storage.memory import Budget
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.features.extractor import Extractor, feature_key
from whatwhere.features.stored import StoredLayer, cached_layers


def remember(extractor: Extractor, key: str, patterns: Sequence[str]) -> None:
    """Keep all that `Remembered` needs. `patterns` are those of `layers` that the network has."""
    if extractor.model.depth or not all(layer.fingerprint for layer in extractor.layers.values()):
        return
    layers = {
        name: {
            "pathway": extractor.pathway(name),
            "identity": extractor.identity(name),
            "bytes": extractor.n_bytes(name, 1),
        }
        for name in extractor.layers
    }
    description = {"layers": layers, "record": extractor.record(), "patterns": list(patterns)}
    text = json.dumps(description).encode()
    extractor.cache.store(key, {"description": np.frombuffer(text, np.uint8)})


class Remembered:
    """A source of features that stands in for an `Extractor`, which `load` makes."""

    def __init__(
        self,
        name: str,
        stored: dict[str, np.ndarray],
        load: Callable[[], Extractor],
        budget: Budget,
        cache: Cache,
    ) -> None:
        description = json.loads(stored["description"].tobytes())
        self.name = name
        self.budget = budget
        self.cache = cache
        self.layers: dict[str, dict[str, Any]] = description["layers"]
        self.patterns: list[str] = description["patterns"]
        self._record: dict[str, Any] = description["record"]
        self._load = load
        self._extractor: Extractor | None = None

    def pathway(self, layer: str) -> str:
        return str(self.layers[layer]["pathway"])

    def key(self, layer: str, stimuli_digest: str) -> str:
        if self._extractor:
            return self._extractor.key(layer, stimuli_digest)
        return feature_key(self.layers[layer]["identity"], stimuli_digest)

    def n_bytes(self, layer: str, n_stimuli: int) -> int:
        return int(self.layers[layer]["bytes"]) * n_stimuli

    def record(self) -> dict[str, Any]:
        return self._extractor.record() if self._extractor else self._record

    def stored(
        self, stimuli: Sequence[Stimulus], stimuli_digest: str, layers: Iterable[str] | None = None
    ) -> Iterator[tuple[str, StoredLayer]]:
        wanted = self.layers if layers is None else layers
        keys = {name: self.key(name, stimuli_digest) for name in wanted}
        missing = yield from cached_layers(self.cache, keys)
        if missing:
            self._extractor = self._extractor or self._load()
            yield from self._extractor.stored(stimuli, stimuli_digest, missing)
