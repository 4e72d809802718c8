"""What scoring needs of a model: features by layer, from a network or from the user's arrays."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from whatwhere._storage.memory import Budget
from whatwhere._utils.devices import choose_device
from whatwhere._utils.errors import require_known
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.features.depth import Depth
from whatwhere.features.discovery import survey
from whatwhere.features.extractor import Extractor
from whatwhere.features.given import GivenFeatures
from whatwhere.features.selection import matches
from whatwhere.features.stored import StoredLayer
from whatwhere.models.model import Features, Model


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
