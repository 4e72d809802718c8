"""What scoring needs of a model: features by layer, from a network or from the user's arrays."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from whatwhere.datasets.stimuli import Stimulus
from whatwhere.devices import choose_device
from whatwhere.errors import InputError, require_known, some
from whatwhere.features.depth import Depth
from whatwhere.features.extractor import Extractor
from whatwhere.features.selection import matches
from whatwhere.features.stored import StoredLayer
from whatwhere.features.survey import survey
from whatwhere.models.model import Features, Model
from whatwhere.parallel import spans
from whatwhere.storage.cache import Cache
from whatwhere.storage.hashing import digest
from whatwhere.storage.memory import Budget
from whatwhere.vocabulary import NO_PATHWAYS


class FeatureSource(Protocol):
    name: str
    budget: Budget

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


class GivenFeatures:
    """Ready features, joined to the stimuli of a data set by id."""

    def __init__(self, features: Features, stimuli: Sequence[Stimulus], budget: Budget) -> None:
        self.name, self.budget = features.name, budget
        self.layers = {name: np.asarray(values) for name, values in features.layers.items()}
        lengths = {len(values) for values in self.layers.values()}
        ids = [
            str(i)
            for i in (range(max(lengths, default=0)) if features.ids is None else features.ids)
        ]
        if lengths != {len(set(ids))} or len(set(ids)) < len(ids):
            raise InputError(
                f"Each layer of {self.name} needs one row for each of its ids, and no id twice."
            )
        row = {name: index for index, name in enumerate(ids)}
        if missing := [stimulus.label for stimulus in stimuli if stimulus.label not in row]:
            raise InputError(
                f"{self.name} has no features for {some(missing)}; name its rows with `ids`."
            )
        self._rows = np.array([row[stimulus.label] for stimulus in stimuli])
        self._digests = {name: digest(values, self._rows) for name, values in self.layers.items()}

    def pathway(self, layer: str) -> str:
        return NO_PATHWAYS

    def key(self, layer: str, stimuli_digest: str) -> str:
        return digest("given", layer, self._digests[layer])

    def n_bytes(self, layer: str, n_stimuli: int) -> int:
        return 4 * n_stimuli * self.layers[layer][0].size

    def stored(
        self, stimuli: Sequence[Stimulus], stimuli_digest: str, layers: Iterable[str] | None = None
    ) -> Iterator[tuple[str, StoredLayer]]:
        cache = Cache()
        for name in self.layers if layers is None else layers:
            cache.reserve(self.n_bytes(name, len(stimuli)), f"Storing {name} of {self.name}")
            with cache.create(self.key(name, stimuli_digest)) as writer:
                writer.description["shape"] = [len(stimuli), *self.layers[name].shape[1:]]
                for part in spans(
                    len(stimuli), self.budget.how_many(4 * self.n_bytes(name, 1), 256)
                ):
                    writer.write(self.layers[name][self._rows[part]].astype(np.float32))
            yield name, StoredLayer(writer.entry)
        cache.trim()

    def record(self) -> dict[str, Any]:
        return {
            "weights_digest": digest(self._digests),
            "input": None,
            "layers": list(self.layers),
            "citation": "",
        }


def make_sources(
    models: Sequence[Model | Features],
    stimuli: Sequence[Stimulus],
    layers: Sequence[str] | Mapping[str, Sequence[str]] | None,
    *,
    readout: str,
    device: str | None,
    budget: Budget,
    depth_model: str | None = None,
) -> list[FeatureSource]:
    """One list of layers serves all networks: each takes those it has, or else its default ones."""
    networks = {model.name: model for model in models if isinstance(model, Model)}
    surveys = {name: survey(model, choose_device(device)) for name, model in networks.items()}
    if isinstance(layers, Mapping):
        for name in layers:
            require_known("network", name, networks)
        chosen = layers
    else:
        patterns = [layers] if isinstance(layers, str) else layers or []
        own = {
            name: [p for p in patterns if matches(m, surveys[name].layers, p)]
            for name, m in networks.items()
        }
        if own:
            # A name that none has goes to the largest, whose refusal lists the most layers.
            largest = max(own, key=lambda name: len(surveys[name].layers))
            own[largest] += [p for p in patterns if not any(p in known for known in own.values())]
        chosen = own
    depth = Depth(stimuli, depth_model, device)
    return [
        Extractor(
            model,
            layers=chosen.get(model.name),
            readout=readout,
            device=device,
            budget=budget,
            surveyed=surveys[model.name],
            depth=depth,
        )
        if isinstance(model, Model)
        else GivenFeatures(model, stimuli, budget)
        for model in models
    ]
