"""What scoring needs of a model: features by layer, from a network or from the user's arrays."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from whatwhere._storage.cache import Cache
from whatwhere._storage.memory import Budget
from whatwhere._utils.devices import choose_device
from whatwhere._utils.errors import require_known
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.features.depth import Depth
from whatwhere.features.discovery import Discovery, discover
from whatwhere.features.extractor import Extractor
from whatwhere.features.given import GivenFeatures
from whatwhere.features.readout import READOUTS, Readouts
from whatwhere.features.selection import matches
from whatwhere.features.stored import StoredLayer
from whatwhere.models.model import Features, Model
from whatwhere.models.spec import ModelSpec


class FeatureSource(Protocol):
    name: str
    budget: Budget
    cache: Cache

    @property
    def layers(self) -> Collection[str]: ...

    def pathway(self, layer: str) -> str: ...

    def key(self, layer: str, stimuli_digest: str) -> str:
        """Changes whenever the layer's features would."""

    def n_bytes(self, layer: str, n_stimuli: int) -> int: ...

    def stored(
        self, stimuli: Sequence[Stimulus], stimuli_digest: str, layers: Iterable[str] | None = None
    ) -> Iterator[tuple[str, StoredLayer]]: ...

    def record(self) -> dict[str, Any]: ...


class FeatureSources:
    """The source of each model in turn. A network is loaded when it is reached, and not kept.

    One list of `layers` serves all networks: each takes those that it has, or else its default ones.
    `adapt` is applied to each model as it is loaded.
    """

    def __init__(
        self,
        specs: Sequence[ModelSpec],
        stimuli: Sequence[Stimulus],
        layers: Sequence[str] | Mapping[str, Sequence[str]] | None,
        *,
        readout: Readouts,
        device: str | None,
        budget: Budget,
        cache: Cache,
        depth_model: str | None = None,
        adapt: Callable[[Model], Model] | None = None,
    ) -> None:
        require_known("readout", readout, READOUTS)
        self.specs = specs
        self._layers = [layers] if isinstance(layers, str) else layers or []
        self._readout = readout
        self._device = choose_device(device)
        self._budget = budget
        self._cache = cache
        self._depth = Depth(stimuli, depth_model, device, cache=cache)
        self._adapt = adapt
        self._ready = {
            spec.name: GivenFeatures(
                replace(spec.source, name=spec.name), stimuli, budget, cache=cache
            )
            for spec in specs
            if isinstance(spec.source, Features)
        }
        self._networks = [spec.name for spec in specs if spec.name not in self._ready]
        self._matched: set[str] = set()
        if isinstance(self._layers, Mapping):
            for name in self._layers:
                require_known("network", name, self._networks)

    @property
    def ready(self) -> list[FeatureSource]:
        """Those of features made elsewhere, which need no loading."""
        return list(self._ready.values())

    def __iter__(self) -> Iterator[FeatureSource]:
        return map(self.source, self.specs)

    def source(self, spec: ModelSpec) -> FeatureSource:
        if spec.name in self._ready:
            return self._ready[spec.name]
        model = spec.load()
        assert isinstance(model, Model)
        if self._adapt:
            model = self._adapt(model)
        discovery = discover(model, self._device)
        return Extractor(
            model,
            layers=self._layers_of(model, discovery),
            readout=self._readout,
            device=self._device,
            budget=self._budget,
            cache=self._cache,
            discovery=discovery,
            depth=self._depth,
        )

    def _layers_of(self, model: Model, discovery: Discovery) -> Sequence[str] | None:
        if isinstance(self._layers, Mapping):
            return self._layers.get(model.name)
        found = [pattern for pattern in self._layers if matches(model, discovery.layers, pattern)]
        self._matched.update(found)
        if model.name != self._networks[-1]:
            return found
        # The last network is asked for any name that none has had, and so refuses it.
        return found + [pattern for pattern in self._layers if pattern not in self._matched]
