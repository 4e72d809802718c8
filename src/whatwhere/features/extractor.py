"""Features of stimuli, streamed through a network into the cache."""

import contextlib
import functools
import math
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whatwhere._kernels.team import team_map
from whatwhere._storage.cache import Cache, EntryWriter
from whatwhere._storage.hashing import digest
from whatwhere._storage.memory import Budget, reusing_memory
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.devices import choose_device
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.parallel import n_threads, prefetch, spans
from whatwhere._utils.progress import progress_bar
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.features.depth import Depth
from whatwhere.features.discovery import Discovery, network_input, survey
from whatwhere.features.inputs import Inputs, inputs_of
from whatwhere.features.readout import plan_readout
from whatwhere.features.selection import select
from whatwhere.features.stored import StoredLayer
from whatwhere.models import hooks
from whatwhere.models.evaluation import Snapshot, evaluating
from whatwhere.models.fingerprint import weights_digest
from whatwhere.models.model import Model
from whatwhere.models.tracing import Trace

_VERSION = 2
"""Raise this when a change here, or in how stimuli are read, changes the features."""
_CPU_BATCH_BYTES = 1 << 26
_MAX_BATCH = 256
_ALWAYS_STORED_BYTES, _WORTH_STORING = 250e6, 400e6
"""The second is in bytes a second. Storing what is made quicker than that adds over a third."""


def _write(job: tuple[EntryWriter, Tensor]) -> None:
    job[0].write(job[1].numpy())


def _discard(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


class Extractor:
    """Some layers of one model."""

    def __init__(
        self,
        model: Model,
        *,
        layers: Sequence[str] | None = None,
        readout: str = "full",
        device: str | torch.device | None = None,
        budget: Budget | None = None,
        surveyed: Discovery | None = None,
        depth: Depth | None = None,
    ) -> None:
        self.model, self.name, self.readout = model, model.name, readout
        self.device, self.budget = choose_device(device), budget or Budget()
        self._depth = depth if model.depth else None
        self.survey = surveyed or survey(model, self.device)
        self.layers = {
            layer.name: layer for layer in select(self.model, self.survey.layers, layers)
        }
        self._readouts = {
            name: plan_readout(model, layer, readout) for name, layer in self.layers.items()
        }
        self.shapes = {name: planned.shape for name, planned in self._readouts.items()}
        self._nonce = uuid.uuid4().hex
        self._state: Snapshot

    @functools.cached_property
    def weights_digest(self) -> str:
        return weights_digest(self.model.module)

    @functools.cached_property
    def _depth_digest(self) -> str | None:
        return self._depth.digest(self.model.depth) if self._depth else None

    def pathway(self, layer: str) -> str:
        return self.model.pathway(layer)

    def record(self) -> dict[str, Any]:
        return {
            "weights_digest": self.weights_digest,
            "input": self.model.preprocessing() | {"size": list(self.model.shape)},
            **({"depth": self._depth.origin} if self._depth else {}),
            "layers": list(self.layers),
            "device": self.device.type,
            "citation": self.model.citation,
        }

    def key(self, layer: str, stimuli_digest: str) -> str:
        """A layer that cannot be identified gets a key that no other extractor will ask for."""
        identity = self.layers[layer].fingerprint or self._nonce
        readout = vars(self._readouts[layer])
        return digest(
            "features", _VERSION, identity, layer, readout, self._depth_digest, stimuli_digest
        )

    def _create(
        self,
        cache: Cache,
        layer: str,
        n_stimuli: int,
        stimuli_digest: str,
        files: contextlib.ExitStack,
    ) -> EntryWriter:
        key = self.key(layer, stimuli_digest)
        if self.layers[layer].fingerprint is None:
            weakref.finalize(self, _discard, cache.folder / key)
        writer = files.enter_context(cache.create(key))
        writer.description["shape"] = [n_stimuli, *self.shapes[layer]]
        return writer

    def n_bytes(self, layer: str, n_stimuli: int) -> int:
        return 4 * n_stimuli * math.prod(self.shapes[layer])

    def stored(
        self, stimuli: Sequence[Stimulus], stimuli_digest: str, layers: Iterable[str] | None = None
    ) -> Iterator[tuple[str, StoredLayer]]:
        """Each layer once: the cached ones, then the rest in as few passes as the cache allows."""
        cache, passes = Cache(), [[]]  # type: ignore[var-annotated]
        for name in self.layers if layers is None else layers:
            if entry := cache.open(self.key(name, stimuli_digest)):
                yield name, StoredLayer(entry)
                continue
            size = sum(self.n_bytes(layer, len(stimuli)) for layer in (*passes[-1], name))
            if passes[-1] and (size > cache.room() or len(passes[-1]) >= 100):
                passes.append([])
            passes[-1].append(name)
        for names in filter(None, passes):
            size = sum(self.n_bytes(name, len(stimuli)) for name in names)
            cache.reserve(size, f"Storing {names[0]} of {self.name}")
            with contextlib.ExitStack() as files:
                writers = {
                    name: self._create(cache, name, len(stimuli), stimuli_digest, files)
                    for name in names
                }
                for batch in self.batches(stimuli, names):
                    team_map(_write, [(writers[name], own) for name, own in batch.items()])
            try:
                for name in names:
                    yield name, StoredLayer(writers.pop(name).entry)
            finally:
                cache.trim()

    def arrays(self, stimuli: Sequence[Stimulus], stimuli_digest: str) -> dict[str, FloatArray]:
        """Every layer at once. Many features that are quick to make again are not worth storing."""
        cache, keys = Cache(), {name: self.key(name, stimuli_digest) for name in self.layers}
        missing = [name for name in self.layers if keys[name] not in cache]
        size, found = sum(self.n_bytes(name, len(stimuli)) for name in missing), {}
        if _ALWAYS_STORED_BYTES < size < self.budget.room() // 2:
            found = {n: np.empty((len(stimuli), *self.shapes[n]), np.float32) for n in missing}
            times = [time.perf_counter()]
            times += [time.perf_counter() for _ in self.batches(stimuli, missing, found)]
            # By the median batch, since the first may include compiling.
            seconds = np.median(np.diff(times)) * (len(times) - 1)
            if size < min(seconds * _WORTH_STORING, cache.room()):
                cache.reserve(size, f"Storing {missing[0]} of {self.name}")
                for name, values in found.items():
                    with contextlib.ExitStack() as files:
                        self._create(cache, name, len(stimuli), stimuli_digest, files).write(values)
        rest = self.stored(stimuli, stimuli_digest, [n for n in self.layers if n not in found])
        found |= {name: stored.as_array(self.budget) for name, stored in rest}
        return {name: found[name] for name in self.layers}

    def batches(
        self,
        stimuli: Sequence[Stimulus],
        names: Sequence[str],
        into: Mapping[str, FloatArray] | None = None,
    ) -> Iterator[dict[str, Tensor]]:
        """The features of a few stimuli at a time, in order, on the CPU: new, or parts of `into`."""
        size = self._batch_size(names)
        n_done = 0
        with (
            reusing_memory(),
            evaluating(self.model, self.device) as self._state,
            progress_bar(f"Running {self.name}", len(stimuli)) as progress,
        ):
            for group in prefetch(self._groups(stimuli, size)):
                rows = slice(n_done, n_done + len(group))
                n_done = rows.stop
                if into:
                    out = {name: torch.from_numpy(into[name][rows]) for name in names}
                else:
                    out = self._room(names, len(group))
                if all(len(inputs.pixels) == 1 for inputs in group):
                    self._forward(torch.cat([inputs.pixels[:] for inputs in group]), out)
                else:
                    self._weighted_means(group, size, out)
                yield out
                progress.update(len(group))

    def _room(self, names: Iterable[str], n: int) -> dict[str, Tensor]:
        return {name: torch.empty(n, *self.shapes[name], dtype=torch.float32) for name in names}

    def _weighted_means(
        self, group: Sequence[Inputs], size: int, out: Mapping[str, Tensor]
    ) -> None:
        """For clips, whose features are averaged over their frames or windows."""
        weights = torch.block_diag(*(inputs.weights.float() for inputs in group))
        pixels = torch.cat([i.pixels[:] for i in group]) if len(group) > 1 else group[0].pixels
        for values in out.values():
            values.zero_()
        for part in spans(len(pixels), size):
            features = self._room(out, part.stop - part.start)
            self._forward(pixels[part], features)
            for name, values in out.items():
                values.flatten(1).addmm_(weights[:, part], features[name].flatten(1))

    def _groups(self, stimuli: Sequence[Stimulus], size: int) -> Iterator[list[Inputs]]:
        """Stimuli that together have at most `size` inputs, or one that has more."""
        group: list[Inputs] = []
        n_inputs = 0
        for inputs in inputs_of(self.model, stimuli, self._depth):
            if group and n_inputs + len(inputs.pixels) > size:
                yield group
                group = []
                n_inputs = 0
            group.append(inputs)
            n_inputs += len(inputs.pixels)
        if group:
            yield group

    def _batch_size(self, names: Sequence[str]) -> int:
        widest = 4 * max(math.prod(layer.shape) for layer in self.survey.layers.values())
        kept = sum(self.n_bytes(name, 1) for name in names)
        # A CPU is fastest while a layer fits its cache; a GPU, with as much as it can hold.
        room = (
            _CPU_BATCH_BYTES
            if self.device.type != "cuda"
            else torch.cuda.mem_get_info(self.device)[0] // 16
        )
        size = self.budget.how_many(2 * kept + 8 * widest, min(_MAX_BATCH, max(1, room // widest)))
        return max(2, size // n_threads() * n_threads() or size)

    def _forward(self, pixels: Tensor, out: Mapping[str, Tensor]) -> None:
        n_stimuli = len(pixels)
        if n_stimuli == 1:
            # A network that calls squeeze() would lose a batch axis of length 1.
            pixels = torch.cat([pixels, pixels])
        waiting = dict(out)
        trace = self._state.watch(Trace())

        def keep(name: str, _module: str, tensor: Tensor) -> None:
            if name in waiting:
                layer = self.layers[name]
                if tensor.numel() != len(pixels) * math.prod(layer.shape):
                    raise InputError(
                        f"The shape of {name} in {self.name} depends on the stimulus; choose "
                        "other layers."
                    )
                values = layer.batching.by_stimulus(tensor, len(pixels))[:n_stimuli]
                # Copy: a later in-place ReLU would overwrite this output.
                with trace.paused():
                    waiting.pop(name).copy_(self._readouts[name](values))
                if not waiting:
                    raise hooks.Done

        inputs = network_input(self.model, pixels.to(self.device), self.survey.contiguous)
        modules = {self.layers[name].module for name in out}
        try:
            with trace if self.survey.overwrites_weights else contextlib.nullcontext():
                hooks.run(self.model, inputs, modules, keep)
        finally:
            self._state.restore()
        if waiting:
            raise InputError(f"{self.name} does not compute {some(waiting)} for every stimulus.")
