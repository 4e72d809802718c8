"""Passing stimuli through a network in batches, and reading some of its layers."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from whatwhere._storage.memory import Budget, reusing_memory
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.parallel import n_threads, prefetch, spans
from whatwhere._utils.progress import progress_bar
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.features.depth import Depth
from whatwhere.features.discovery import Discovery, network_input
from whatwhere.features.inputs import Inputs, inputs_of
from whatwhere.features.readout import Readout
from whatwhere.models import hooks
from whatwhere.models.evaluation import Snapshot, evaluating
from whatwhere.models.model import Model
from whatwhere.models.tracing import Trace

_CPU_BATCH_BYTES = 1 << 26
_MAX_BATCH = 256

type Batch = Mapping[str, Tensor]
"""Each layer's float32 (n, *shape), on the CPU."""


@dataclass(frozen=True)
class ForwardPasses:
    """Of one network, up to the last layer in `readouts`."""

    model: Model
    discovery: Discovery
    readouts: Mapping[str, Readout]
    depth: Depth | None
    device: torch.device
    budget: Budget

    def batches(
        self, stimuli: Sequence[Stimulus], into: Mapping[str, FloatArray] | None = None
    ) -> Iterator[Batch]:
        """The features of a few stimuli at a time, in order: new tensors, or rows of `into`."""
        size = self._batch_size()
        n_done = 0
        with (
            reusing_memory(),
            evaluating(self.model, self.device) as state,
            progress_bar(f"Running {self.model.name}", len(stimuli)) as progress,
        ):
            for group in prefetch(self._groups(stimuli, size)):
                rows = slice(n_done, n_done + len(group))
                n_done = rows.stop
                if into:
                    out = {name: torch.from_numpy(into[name][rows]) for name in self.readouts}
                else:
                    out = self._empty(len(group))
                if all(len(inputs.pixels) == 1 for inputs in group):
                    self._forward(torch.cat([inputs.pixels[:] for inputs in group]), out, state)
                else:
                    self._weighted_means(group, size, out, state)
                yield out
                progress.update(len(group))

    def _empty(self, n: int) -> dict[str, Tensor]:
        return {
            name: torch.empty(n, *readout.shape, dtype=torch.float32)
            for name, readout in self.readouts.items()
        }

    def _batch_size(self) -> int:
        """At least 2, and a multiple of the threads where it can be."""
        widest_bytes = 4 * max(math.prod(layer.shape) for layer in self.discovery.layers.values())
        kept_bytes = 4 * sum(math.prod(readout.shape) for readout in self.readouts.values())
        # A CPU is fastest while a layer fits its cache; a GPU, with as much as it can hold.
        room = _CPU_BATCH_BYTES
        if self.device.type == "cuda":
            room = torch.cuda.mem_get_info(self.device)[0] // 16
        fastest = min(_MAX_BATCH, max(1, room // widest_bytes))
        size = self.budget.how_many(2 * kept_bytes + 8 * widest_bytes, fastest)
        return max(2, size // n_threads() * n_threads() or size)

    def _weighted_means(
        self, group: Sequence[Inputs], size: int, out: Batch, state: Snapshot
    ) -> None:
        """For clips, whose features are averaged over their frames or windows."""
        weights = torch.block_diag(*(inputs.weights.float() for inputs in group))
        pixels = (
            torch.cat([inputs.pixels[:] for inputs in group]) if len(group) > 1 else group[0].pixels
        )
        for values in out.values():
            values.zero_()
        for part in spans(len(pixels), size):
            features = self._empty(part.stop - part.start)
            self._forward(pixels[part], features, state)
            for name, values in out.items():
                values.flatten(1).addmm_(weights[:, part], features[name].flatten(1))

    def _groups(self, stimuli: Sequence[Stimulus], size: int) -> Iterator[list[Inputs]]:
        """Stimuli that together have at most `size` inputs, or one that has more."""
        group: list[Inputs] = []
        n_inputs = 0
        for inputs in inputs_of(self.model, stimuli, self.depth):
            if group and n_inputs + len(inputs.pixels) > size:
                yield group
                group = []
                n_inputs = 0
            group.append(inputs)
            n_inputs += len(inputs.pixels)
        if group:
            yield group

    def _forward(self, pixels: Tensor, out: Batch, state: Snapshot) -> None:
        n_stimuli = len(pixels)
        if n_stimuli == 1:
            # A network that calls squeeze() would lose a batch axis of length 1.
            pixels = torch.cat([pixels, pixels])
        waiting = dict(out)
        trace = state.watch(Trace())

        def keep(name: str, _module: str, tensor: Tensor) -> None:
            if name in waiting:
                layer = self.discovery.layers[name]
                if tensor.numel() != len(pixels) * math.prod(layer.shape):
                    raise InputError(
                        f"The shape of {name} in {self.model.name} depends on the stimulus; choose "
                        "other layers."
                    )
                values = layer.batching.by_stimulus(tensor, len(pixels))[:n_stimuli]
                # Copy: a later in-place ReLU would overwrite this output.
                with trace.paused():
                    waiting.pop(name).copy_(self.readouts[name](values))
                if not waiting:
                    raise hooks.Done

        inputs = network_input(self.model, pixels.to(self.device), self.discovery.contiguous)
        modules = {self.discovery.layers[name].module for name in out}
        try:
            with trace if self.discovery.overwrites_weights else contextlib.nullcontext():
                hooks.run(self.model, inputs, modules, keep)
        finally:
            state.restore()
        if waiting:
            raise InputError(
                f"{self.model.name} does not compute {some(waiting)} for every stimulus."
            )
