"""What scoring needs of a model: features by layer, from a network or from the user's arrays."""

import copy
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, Self

from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest
from whatwhere._storage.memory import Budget
from whatwhere._utils.devices import choose_device
from whatwhere._utils.errors import InputError, require_known
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.features.depth import Depth
from whatwhere.features.discovery import Discovery, discover
from whatwhere.features.extractor import Extractor
from whatwhere.features.matrices import ready_source
from whatwhere.features.readout import READOUTS, Readouts
from whatwhere.features.remembered import Remembered, remember
from whatwhere.features.selection import matches
from whatwhere.features.stored import StoredLayer
from whatwhere.models.fingerprint import weights_digest
from whatwhere.models.identity import architecture_identity, written_identity
from whatwhere.models.model import Features, Model
from whatwhere.models.ready import RDM, LabelColumn, MatrixInFile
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
            spec.name: ready_source(spec.source, spec.name, stimuli, budget, cache)
            for spec in specs
            if isinstance(spec.source, Features | RDM | MatrixInFile | LabelColumn)
        }
        self._unseen = {spec.name for spec in specs if spec.is_network}
        self._matched: set[str] = set()
        self._records: dict[str, dict[str, Any]] = {}
        self._discoveries: dict[str, Discovery] = {}
        self._skips_failures = False
        if isinstance(self._layers, Mapping):
            names = [name for spec in specs if spec.is_network for name in (spec.row, spec.name)]
            for name in self._layers:
                if name in self._ready:
                    raise InputError(
                        f"`layers` chooses among a network's layers, and {name} is no network. "
                        "Of features, give only the layers that you want."
                    )
                require_known("network", name, dict.fromkeys(names))

    @property
    def ready(self) -> list[FeatureSource]:
        """Those of features made elsewhere, which need no loading."""
        return [self._ready[spec.name] for spec in self.specs if spec.name in self._ready]

    def only(self, specs: Sequence[ModelSpec]) -> Self:
        """The sources of some of these models."""
        some_sources = copy.copy(self)
        some_sources.specs = specs
        return some_sources

    def that_load(self) -> Self:
        """The same, but going through them passes over a network that cannot be loaded."""
        lenient = copy.copy(self)
        lenient._skips_failures = True
        return lenient

    def __len__(self) -> int:
        return len(self.specs)

    def __iter__(self) -> Iterator[FeatureSource]:
        if not self._skips_failures:
            return map(self.lazy_source, self.specs)
        return filter(None, map(self._source_if_it_loads, self.specs))

    def _source_if_it_loads(self, spec: ModelSpec) -> FeatureSource | None:
        try:
            return self.lazy_source(spec)
        except Exception, SystemExit:  # It will fail again when it is scored, and be named then.
            return None

    def source(self, spec: ModelSpec) -> FeatureSource:
        """Load one model."""
        return self._ready[spec.name] if spec.name in self._ready else self._extractor(spec)

    def lazy_source(self, spec: ModelSpec) -> FeatureSource:
        """As `source`, but a network that was met before is loaded only if it has to run."""
        key = self._description_key(spec)
        stored = self._cache.load(key) if key else None
        if stored is None:
            return self.source(spec)
        load = functools.partial(self._extractor, spec)
        remembered = Remembered(spec.name, stored, load, self._budget, self._cache)
        return self.source(spec) if self._unmatched(spec, remembered.patterns) else remembered

    def record(self, spec: ModelSpec) -> dict[str, Any]:
        """Describe one model, which is loaded only if it has not been yet."""
        return self._records.get(spec.name) or self.lazy_source(spec).record()

    def _extractor(self, spec: ModelSpec) -> Extractor:
        key = self._description_key(spec)
        model = spec.load()
        assert isinstance(model, Model)
        if self._adapt:
            model = self._adapt(model)
        discovery = self._discover(model, is_unchanged=key is not None)
        layers = self._asked_of(spec)
        found = []
        if not isinstance(self._layers, Mapping):
            found = [name for name in self._layers if matches(model, discovery.layers, name)]
            layers = found + self._unmatched(spec, found)
        extractor = Extractor(
            model,
            layers=layers,
            readout=self._readout_of(spec),
            device=self._device,
            budget=self._budget,
            cache=self._cache,
            discovery=discovery,
            depth=self._depth,
        )
        self._records[spec.name] = extractor.record()
        # A run that is still training may have written its weights again meanwhile.
        key_now = self._description_key(spec)
        if key_now and key in (None, key_now):
            remember(extractor, key_now, found)
        return extractor

    def _discover(self, model: Model, *, is_unchanged: bool) -> Discovery:
        """Our own runs of one architecture have the same layers, so only the first is traced.

        `is_unchanged` is whether no code of the user's can have touched the network.
        """
        architecture = architecture_identity(model) if is_unchanged else None
        if architecture is None:
            return discover(model, self._device)
        if architecture not in self._discoveries:
            self._discoveries[architecture] = discover(model, self._device)
            return self._discoveries[architecture]
        return self._discoveries[architecture].with_weights(
            architecture, weights_digest(model.module)
        )

    def _description_key(self, spec: ModelSpec) -> str | None:
        """Changes whenever a network's layers or their features would; None if that is unknown."""
        adapt = getattr(self._adapt, "__func__", self._adapt)
        is_ours = adapt is None or getattr(adapt, "__module__", "").startswith("whatwhere.")
        identity = written_identity(spec.source) if is_ours else None
        if identity is None:
            return None
        adapted_by = adapt and [adapt.__module__, adapt.__qualname__]
        settings = [self._readout_of(spec), self._device.type, adapted_by, self._asked_of(spec)]
        return digest("description", identity, spec.seed, repr(settings))

    def _readout_of(self, spec: ModelSpec) -> Readouts:
        """Pooled, the pixels would be a mean colour: a control that any network beats."""
        return "full" if spec.is_control and spec.role == "baseline" else self._readout

    def _asked_of(self, spec: ModelSpec) -> Sequence[str] | None:
        """A member has its group's layers, and a twin its network's."""
        if not isinstance(self._layers, Mapping):
            return self._layers
        names = [name for name in (spec.name, spec.group, spec.twin_of) if name in self._layers]
        return self._layers[names[0]] if names else None

    def _unmatched(self, spec: ModelSpec, found: Sequence[str]) -> list[str]:
        """For the last network, any name that none has had. It is asked for those, and refuses."""
        self._matched.update(found)
        self._unseen.discard(spec.name)
        if self._unseen or isinstance(self._layers, Mapping):
            return []
        return [pattern for pattern in self._layers if pattern not in self._matched]
