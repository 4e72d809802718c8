"""An encoder's network: running it, and making sure that it is the one that was fitted."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from whatwhere._storage.cache import open_cache
from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.stimuli.collect import Stimulus, as_stimuli
from whatwhere.features.depth import Depth
from whatwhere.features.discovery import discover
from whatwhere.features.forward import Batch, ForwardPasses
from whatwhere.features.readout import plan_readout
from whatwhere.models.fingerprint import weights_digest
from whatwhere.models.model import Model

_PATTERN_SIDE = 48
_N_SAMPLED = 512
_TOLERANCE = 0.05
"""Half precision on another device moves features by about a hundredth."""
_ADVICE = "Its predictions would be wrong. Give the model that was fitted, or fit an encoder again."


class Network:
    """The layers of a model that an encoder reads. `fitted` is its record of the model."""

    def __init__(
        self,
        model: Model,
        fitted: Mapping[str, Any],
        layers: Sequence[str],
        device: torch.device,
    ) -> None:
        self.model = model
        self._fitted = fitted
        self._device = device
        self.require_same_weights()
        self._require_same_input()
        self.discovery = discover(model, device)
        missing = [layer for layer in layers if layer not in self.discovery.layers]
        if missing:
            raise InputError(f"{model.name} no longer has the layer {some(missing)}. {_ADVICE}")
        self.readouts = {
            layer: plan_readout(model, self.discovery.layers[layer], fitted["readout"])
            for layer in layers
        }

    def batches(self, stimuli: Sequence[Stimulus], budget: Budget) -> Iterator[Batch]:
        """Yield the features of a few stimuli at a time. None is kept in the cache."""
        depth = self._depth(stimuli) if self.model.depth else None
        passes = ForwardPasses(
            self.model, self.discovery, self.readouts, depth, self._device, budget
        )
        return passes.batches(stimuli)

    def samples(self) -> dict[str, FloatArray]:
        """Give some of each layer's features for a fixed pattern. They show a change in the code."""
        if self.model.depth:
            return {}
        steps = np.arange(3 * _PATTERN_SIDE**2, dtype=np.int64)
        pattern = (steps**2 % 251).astype(np.uint8).reshape(1, _PATTERN_SIDE, _PATTERN_SIDE, 3)
        (batch,) = self.batches(as_stimuli(pattern), Budget())
        samples = {}
        for layer, values in batch.items():
            places = np.linspace(0, values.numel() - 1, _N_SAMPLED).astype(np.int64)
            samples[layer] = values.numpy().ravel()[places]
        return samples

    def require_same_weights(self) -> None:
        if weights_digest(self.model.module) != self._fitted["weights_digest"]:
            raise InputError(
                f"The weights of {self.model.name} have changed since the encoder was fitted to "
                f"{self._fitted['name']}. {_ADVICE}"
            )

    def require_same_features(self, expected: Mapping[str, FloatArray]) -> None:
        found = self.samples()
        for layer, sample in expected.items():
            if not np.linalg.norm(found[layer] - sample) <= _TOLERANCE * np.linalg.norm(sample):
                raise InputError(
                    f"{layer} of {self.model.name} has the same weights but gives other features "
                    f"than when the encoder was fitted. {_ADVICE}"
                )

    def _require_same_input(self) -> None:
        # Through JSON, which knows no tuples, as a saved record has been.
        now, fitted = json.loads(json.dumps([self.model.preprocessing(), self._fitted["input"]]))
        for setting, value in fitted.items():
            if now.get(setting) != value:
                raise InputError(
                    f"{self.model.name} now takes its input with {setting} = {now.get(setting)}, "
                    f"and the encoder was fitted with {value}. {_ADVICE}"
                )

    def _depth(self, stimuli: Sequence[Stimulus]) -> Depth:
        depth_model = self._fitted["depth_model"]
        depth = Depth(stimuli, depth_model, str(self._device), cache=open_cache(False))
        if depth.origin != self._fitted["depth"]:
            raise InputError(
                f"The encoder was fitted with depth from {self._fitted['depth']}, and these stimuli "
                f"would get it from {depth.origin}. Give stimuli of the same kind, or fit the "
                "encoder with a `depth_model`."
            )
        return depth
