"""Features of stimuli, streamed through a network into the cache."""

import contextlib
import functools
import math
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whatwhere._kernels.team import team_map
from whatwhere._storage.cache import Cache, EntryWriter
from whatwhere._storage.hashing import digest
from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.devices import choose_device
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.features.depth import Depth
from whatwhere.features.discovery import Discovery, discover
from whatwhere.features.forward import ForwardPasses
from whatwhere.features.readout import Readouts, plan_readout
from whatwhere.features.selection import select
from whatwhere.features.stored import StoredLayer, cached_layers, layer_writer
from whatwhere.models.fingerprint import weights_digest
from whatwhere.models.model import Model
from whatwhere.models.provenance import held_in_memory

_VERSION = 2
"""Raise this when a change here, or in how stimuli are read, changes the features."""
_MAX_OPEN_FILES = 100
_ALWAYS_STORED_BYTES = 250e6
_WORTH_STORING = 400e6
"""In bytes a second. Storing features that are made quicker than this adds over a third."""


def feature_key(layer_identity: str, stimuli_digest: str) -> str:
    """Names one layer's features of some stimuli in the cache."""
    return digest("features", _VERSION, layer_identity, stimuli_digest)


class Extractor:
    """Some layers of one model."""

    def __init__(
        self,
        model: Model,
        *,
        cache: Cache,
        layers: Sequence[str] | None = None,
        readout: Readouts = "full",
        device: str | torch.device | None = None,
        budget: Budget | None = None,
        discovery: Discovery | None = None,
        depth: Depth | None = None,
    ) -> None:
        self.model = model
        self.name = model.name
        self.cache = cache
        self.device = choose_device(device)
        self.budget = budget or Budget()
        self.discovery = discovery or discover(model, self.device)
        self.layers = {layer.name: layer for layer in select(model, self.discovery.layers, layers)}
        self._readout = readout
        self._readouts = {
            name: plan_readout(model, layer, readout) for name, layer in self.layers.items()
        }
        self.shapes = {name: planned.shape for name, planned in self._readouts.items()}
        self._depth = depth if model.depth else None
        self._nonce = uuid.uuid4().hex

    @functools.cached_property
    def weights_digest(self) -> str:
        return weights_digest(self.model.module)

    @functools.cached_property
    def _depth_digest(self) -> str | None:
        return self._depth.digest(self.model.depth) if self._depth else None

    def pathway(self, layer: str) -> str:
        return self.model.pathway(layer)

    def record(self) -> dict[str, Any]:
        origin = self.model.provenance or held_in_memory(self.model.module)
        if list(self.model.module.parameters()):
            origin += f"; weights digest {self.weights_digest[:12]}"
        return {
            "weights_digest": self.weights_digest,
            "provenance": origin,
            "input": self.model.preprocessing() | {"size": list(self.model.shape)},
            **({"depth": self._depth.origin} if self._depth else {}),
            "layers": list(self.layers),
            "readout": self._readout,
            "device": self.device.type,
            "citation": self.model.citation,
        }

    def identity(self, layer: str) -> str:
        """A layer that cannot be identified gets a digest that no other extractor will have."""
        computation = self.layers[layer].fingerprint or self._nonce
        return digest(computation, layer, vars(self._readouts[layer]), self._depth_digest)

    def key(self, layer: str, stimuli_digest: str) -> str:
        return feature_key(self.identity(layer), stimuli_digest)

    def n_bytes(self, layer: str, n_stimuli: int) -> int:
        return 4 * n_stimuli * math.prod(self.shapes[layer])

    def stored(
        self, stimuli: Sequence[Stimulus], stimuli_digest: str, layers: Iterable[str] | None = None
    ) -> Iterator[tuple[str, StoredLayer]]:
        """Each layer once: the cached ones, then the rest in as few passes as the cache allows."""
        wanted = self.layers if layers is None else layers
        keys = {name: self.key(name, stimuli_digest) for name in wanted}
        missing = yield from cached_layers(self.cache, keys)
        for names in self._in_passes(missing, len(stimuli)):
            with self._writers(names, len(stimuli), stimuli_digest) as writers:
                for batch in self._passes(names).batches(stimuli):
                    team_map(_write, [(writers[name], batch[name]) for name in names])
            try:
                for name in names:
                    yield name, StoredLayer(writers.pop(name).entry)
            finally:
                self.cache.trim()

    def arrays(self, stimuli: Sequence[Stimulus], stimuli_digest: str) -> dict[str, FloatArray]:
        """Every layer at once."""
        missing = [name for name in self.layers if self.key(name, stimuli_digest) not in self.cache]
        features = {}
        if _ALWAYS_STORED_BYTES < self._bytes_of(missing, len(stimuli)) < self.budget.room() // 2:
            features = self._in_memory(missing, stimuli, stimuli_digest)
        rest = [name for name in self.layers if name not in features]
        for name, stored in self.stored(stimuli, stimuli_digest, rest):
            features[name] = stored.as_array(self.budget)
        return {name: features[name] for name in self.layers}

    def _in_memory(
        self, names: Sequence[str], stimuli: Sequence[Stimulus], stimuli_digest: str
    ) -> dict[str, FloatArray]:
        """Many features, which are stored afterwards only if they were slow to make."""
        features = {
            name: np.empty((len(stimuli), *self.shapes[name]), np.float32) for name in names
        }
        times = [time.perf_counter()]
        for _ in self._passes(names).batches(stimuli, into=features):
            times.append(time.perf_counter())
        # By the median batch, since the first may include compiling.
        seconds = np.median(np.diff(times)) * (len(times) - 1)
        if self._bytes_of(names, len(stimuli)) < min(seconds * _WORTH_STORING, self.cache.room()):
            for name, values in features.items():
                with self._writers([name], len(stimuli), stimuli_digest) as writers:
                    writers[name].write(values)
        return features

    def _passes(self, names: Sequence[str]) -> ForwardPasses:
        readouts = {name: self._readouts[name] for name in names}
        return ForwardPasses(
            self.model, self.discovery, readouts, self._depth, self.device, self.budget
        )

    def _bytes_of(self, names: Iterable[str], n_stimuli: int) -> int:
        return sum(self.n_bytes(name, n_stimuli) for name in names)

    def _in_passes(self, names: Sequence[str], n_stimuli: int) -> Iterator[list[str]]:
        """Groups of layers that fit in the cache together."""
        room = self.cache.room() if names else 0
        group: list[str] = []
        for name in names:
            is_full = self._bytes_of([*group, name], n_stimuli) > room
            if group and (is_full or len(group) == _MAX_OPEN_FILES):
                yield group
                group = []
            group.append(name)
        if group:
            yield group

    @contextlib.contextmanager
    def _writers(
        self, names: Sequence[str], n_stimuli: int, stimuli_digest: str
    ) -> Iterator[dict[str, EntryWriter]]:
        self.cache.reserve(self._bytes_of(names, n_stimuli), f"Storing {names[0]} of {self.name}")
        with contextlib.ExitStack() as files:
            writers = {}
            for name in names:
                key = self.key(name, stimuli_digest)
                if self.layers[name].fingerprint is None:
                    weakref.finalize(self, _discard, self.cache.folder / key)
                shape = (n_stimuli, *self.shapes[name])
                writers[name] = files.enter_context(layer_writer(self.cache, key, shape))
            yield writers


def _write(job: tuple[EntryWriter, Tensor]) -> None:
    writer, values = job
    writer.write(values.numpy())


def _discard(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
