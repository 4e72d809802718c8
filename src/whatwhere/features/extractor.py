"""Features of stimuli, streamed through a network into the cache."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whatwhere.arrays import FloatArray
from whatwhere.datasets.stimuli import Stimulus, read_frames
from whatwhere.devices import choose_device
from whatwhere.errors import InputError, some
from whatwhere.features import taps
from whatwhere.features.depth import Depth
from whatwhere.features.selection import read_out, select
from whatwhere.features.stored import StoredLayer
from whatwhere.features.survey import Survey, survey
from whatwhere.models.fingerprint import structure_digest, weights_digest
from whatwhere.models.model import Model
from whatwhere.models.team import team_map
from whatwhere.models.winograd import accelerated
from whatwhere.parallel import n_threads, prefetch
from whatwhere.progress import Progress
from whatwhere.storage.cache import Cache, EntryWriter
from whatwhere.storage.hashing import digest
from whatwhere.storage.memory import Budget, reusing_memory

_VERSION = 1
"""Raise this when a change here, or in how stimuli are read, changes the features."""
_CPU_BATCH_BYTES = 1 << 26
_MAX_BATCH = 256
_ALWAYS_STORED_BYTES, _WORTH_STORING = 250e6, 400e6
"""The second is in bytes a second. Storing what is made quicker than that adds over a third."""


def _write(job: tuple[EntryWriter, Tensor]) -> None:
    job[0].write(job[1].numpy())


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
        surveyed: Survey | None = None,
        depth: Depth | None = None,
    ) -> None:
        self.model, self.name, self.readout = model, model.name, readout
        self.device, self.budget = choose_device(device), budget or Budget()
        self._depth = depth if model.depth else None
        self.survey = surveyed or survey(model, self.device)
        self.layers = {
            layer.name: layer for layer in select(self.model, self.survey.layers, layers)
        }
        self.shapes = {
            name: tuple(
                read_out(torch.empty(1, *layer.shape, device="meta"), self.readout).shape[1:]
            )
            for name, layer in self.layers.items()
        }

    @functools.cached_property
    def weights_digest(self) -> str:
        return weights_digest(self.model.module)

    @functools.cached_property
    def _digest(self) -> str:
        model = self.model
        return digest(
            _VERSION,
            self.weights_digest,
            structure_digest(model.module),
            model.preprocessing(),
            self.readout,
            self._depth and self._depth.digest(model.depth),
        )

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
        return digest("features", self._digest, layer, self.layers[layer].behaviour, stimuli_digest)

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
                    n: files.enter_context(cache.create(self.key(n, stimuli_digest))) for n in names
                }
                for name, writer in writers.items():
                    writer.description["shape"] = [len(stimuli), *self.shapes[name]]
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
                    with cache.create(keys[name]) as writer:
                        writer.description["shape"] = values.shape
                        writer.write(values)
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
        size, done = self._batch_size(names), 0
        with (
            reusing_memory(),
            taps.evaluating(self.model.module, self.device),
            accelerated(self.model.module),
            Progress(f"Running {self.name}", len(stimuli)) as progress,
        ):
            for group in prefetch(self._groups(stimuli, size)):
                rows = slice(done, done := done + len(group))
                out = (
                    {name: torch.from_numpy(into[name][rows]) for name in names}
                    if into
                    else self._room(names, len(group))
                )
                if len(group) == 1 and len(group[0]) > 1:
                    self._mean_over_frames(group[0], size, out)
                else:
                    self._forward(torch.cat(group), out)
                yield out
                progress.advance(len(group))

    def _room(self, names: Iterable[str], n: int) -> dict[str, Tensor]:
        return {name: torch.empty(n, *self.shapes[name], dtype=torch.float32) for name in names}

    def _mean_over_frames(self, frames: Tensor, size: int, out: Mapping[str, Tensor]) -> None:
        total = dict.fromkeys(out, torch.tensor(0.0))
        for part in frames.split(size):
            self._forward(part, features := self._room(out, len(part)))
            total = {name: total[name] + features[name].sum(dim=0) for name in out}
        for name, values in out.items():
            values.copy_(total[name] / len(frames))

    def _groups(self, stimuli: Sequence[Stimulus], size: int) -> Iterator[list[Tensor]]:
        """Each stimulus as a batch of inputs. Those of just one input come `size` together."""
        model = self.model
        clips = (
            torch.stack(frames)
            for frames in read_frames(
                stimuli, model.frames or (1 if model.first_frame else None), model.resize
            )
        )
        if depth := self._depth:
            pairs = zip(clips, stimuli, strict=True)
            clips = (depth.added(clip, stimulus, model.depth) for clip, stimulus in pairs)
        inputs = (clip[None] if model.frames else clip for clip in clips)
        for single, run in itertools.groupby(inputs, lambda batch: len(batch) == 1):
            while group := list(itertools.islice(run, size if single else 1)):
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
        return size // n_threads() * n_threads() or size

    def _forward(self, pixels: Tensor, out: Mapping[str, Tensor]) -> None:
        waiting = dict(out)

        def keep(name: str, _module: str, tensor: Tensor) -> None:
            if name in waiting:
                values = read_out(self.layers[name].by_stimulus(tensor), self.readout)
                # Copy: a later in-place ReLU would overwrite this output.
                waiting.pop(name).copy_(values.view_as(out[name]))
                if not waiting:
                    raise taps.Done

        modules = {self.layers[name].module for name in out}
        taps.run(
            self.model, pixels.to(self.device), modules, keep, contiguous=self.survey.contiguous
        )
        if waiting:
            raise InputError(f"{self.name} does not compute {some(waiting)} for every stimulus.")
