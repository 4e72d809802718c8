"""Finding out which layers a network has, and what their axes are, by running it on noise."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from whatwhere._storage.hashing import digest
from whatwhere._utils.errors import InputError, first_line
from whatwhere.features.axes import Axis, AxisTracker, Factor, Role
from whatwhere.models import hooks
from whatwhere.models.evaluation import Snapshot, evaluating
from whatwhere.models.fingerprint import Fingerprint, tensor_digest
from whatwhere.models.model import Model
from whatwhere.models.tracing import Trace

_N_SAMPLED = 8192
_SAMPLING_STEP = 2_654_435_761
"""A prime, so that the sample visits all channels and positions."""


@dataclass(frozen=True)
class Batching:
    """Where the stimuli lie in a tensor."""

    axis: int
    n_outside: int = 1
    """Above 1 where frames or copies are folded into that axis, and the stimuli run fastest."""

    def by_stimulus(self, tensor: Tensor, n: int) -> Tensor:
        """(n, what else is folded into the batch, *the other axes)."""
        batch_first = tensor.movedim(self.axis, 0)
        return batch_first.unflatten(0, (self.n_outside, n, -1)).transpose(0, 1).flatten(1, 2)


@dataclass(frozen=True)
class Layer:
    name: str
    module: str
    shape: tuple[int, ...]
    """For one stimulus. Whatever is folded into the batch makes its first axis."""
    batching: Batching
    folded: Axis
    """What is folded into the batch."""
    axes: tuple[Axis, ...]
    """The other axes."""
    steady: bool
    """Whether a stimulus gives the same values whatever else is in the batch."""
    fingerprint: str | None
    """None if the computation cannot be identified."""


@dataclass(frozen=True)
class Discovery:
    layers: dict[str, Layer]
    """In the order in which they are computed."""
    contiguous: bool
    """Whether the network needs its input in contiguous memory. Channels last is faster."""
    overwrites_weights: bool
    """Whether a forward pass changes in place what the network holds."""

    def with_weights(self, architecture: str, weights: str) -> Discovery:
        """The same layers in a network that differs only in its weights. Both are digests."""
        layers = {
            name: replace(layer, fingerprint=layer.fingerprint and digest(architecture, weights))
            for name, layer in self.layers.items()
        }
        return replace(self, layers=layers)


@dataclass(frozen=True)
class _Traced:
    """A layer in the batch of two."""

    shape: torch.Size
    axes: list[Axis]
    from_stimulus: bool
    fingerprint: str | None
    samples: dict[Batching, Tensor]
    """Of the first stimulus, for each place where the stimuli may lie."""


def discover(model: Model, device: torch.device) -> Discovery:
    """Run two dim stimuli, then the first of them between two bright ones.

    The axis that grows is the batch, and the shared stimulus must give the same values in both.
    """
    noise = model.noise(4).to(device)
    noise[:2, ..., :3] = 64 + noise[:2, ..., :3] // 4
    pair = noise[:2]
    trio = noise[[2, 0, 3]]
    with evaluating(model, device) as state:
        for contiguous in (False, True):
            try:
                traced = _trace(model, state, network_input(model, pair, contiguous))
                layers = _compare(model, state, network_input(model, trio, contiguous), traced)
                break
            except InputError:
                raise
            except Exception as error:  # Someone else's code can fail in any way.
                if contiguous:
                    raise InputError(_why_it_failed(model, pair, error)) from error
            finally:
                state.restore()
    if not layers:
        raise InputError(
            f"No output of {model.name} has an axis that follows the batch. Its input must be one "
            "tensor with the batch first; wrap a network that takes a list, or one stimulus at a "
            "time, in a module that makes that input."
        )
    return Discovery(layers, contiguous, state.saw_overwriting)


def network_input(model: Model, pixels: Tensor, contiguous: bool) -> Tensor:
    inputs = model.as_input(pixels)
    return inputs.contiguous() if contiguous else inputs


def _why_it_failed(model: Model, pixels: Tensor, error: Exception) -> str:
    shape = tuple(model.as_input(pixels).shape)
    failure = f"{model.name} failed on an input of shape {shape} ({first_line(error)})."
    if any(
        isinstance(m, torch.fx.GraphModule) or hasattr(m, "graph") for m in model.module.modules()
    ):
        return (
            f"{failure} Export it with a free batch size, as in dynamic_shapes=({{0: "
            "torch.export.Dim('n')},), and declare the input that it was exported for with ww.Model."
        )
    if isinstance(error, TypeError | NotImplementedError):
        parts = ", ".join(name for name, _ in model.module.named_children())
        return (
            f"{failure} It must take one tensor of stimuli as its input. Give ww.Model the part "
            f"that does, such as a vision tower (its parts are {parts}), or wrap it in a module "
            "that supplies the rest."
        )
    return f"{failure} Declare its input with ww.Model; it must take a batch of any size."


def _trace(model: Model, state: Snapshot, inputs: Tensor) -> dict[str, _Traced]:
    trace = state.watch(Trace())
    trace.start_from(inputs)
    fingerprint = Fingerprint(trace, model)
    tracker = AxisTracker(trace, model.module, inputs, model.axes)
    traced = {}

    def note(name: str, _module: str, tensor: Tensor) -> None:
        if tensor.layout != torch.strided or not tensor.numel():
            return
        with trace.paused():
            axes = tracker.axes(tensor)
            samples = {
                batching: _sample(batching.by_stimulus(tensor, 2)[0])
                for batching in _possible_batchings(tensor.shape, axes)
            }
            # What was made outside PyTorch, or in another thread, has no known history.
            from_stimulus = trace.from_stimulus(tensor)
            identity = fingerprint.of(tensor) if from_stimulus else None
            traced[name] = _Traced(tensor.shape, axes, from_stimulus, identity, samples)

    with trace, fingerprint:
        hooks.run(model, inputs, hooks.submodules(model.module), note)
    state.restore()
    return traced


def _possible_batchings(shape: torch.Size, axes: list[Axis]) -> list[Batching]:
    """The axis that the batch was followed into; where it was lost, any that could hold it."""
    for place, axis in enumerate(axes):
        for index, factor in enumerate(axis):
            if factor == Factor(Role.BATCH, 2):
                return [Batching(place, math.prod(outer.size for outer in axis[:index]))]
    return [Batching(place) for place, size in enumerate(shape[:3]) if size % 2 == 0]


def _compare(
    model: Model, state: Snapshot, inputs: Tensor, traced: dict[str, _Traced]
) -> dict[str, Layer]:
    layers: dict[str, Layer] = {}

    def note(name: str, module: str, tensor: Tensor) -> None:
        if name in traced:
            with trace.paused():
                layer = _layer(name, module, tensor, traced[name])
            if layer is not None:
                layers[name] = layer

    with state.watch(Trace()) as trace:
        hooks.run(model, inputs, hooks.submodules(model.module), note)
    return layers


def _layer(name: str, module: str, tensor: Tensor, traced: _Traced) -> Layer | None:
    """From the batch of three; None unless exactly one axis has grown in step with the batch."""
    for batching, before in traced.samples.items():
        expected = list(traced.shape)
        expected[batching.axis] = expected[batching.axis] // 2 * 3
        if list(tensor.shape) != expected:
            continue
        other, values, _ = batching.by_stimulus(tensor, 3)
        if not traced.from_stimulus and torch.equal(other, values):
            return None  # A position embedding, say, that was repeated over the batch.
        n_folded, *rest = values.shape
        shape = tuple(rest) if n_folded == 1 and rest else (n_folded, *rest)
        folded = tuple(f for f in traced.axes[batching.axis] if f.role != Role.BATCH)
        if math.prod(factor.size for factor in folded) != n_folded:
            folded = (Factor(Role.POSITION, n_folded),)
        axes = tuple(axis for place, axis in enumerate(traced.axes) if place != batching.axis)
        tolerance = 1e-3 if tensor.element_size() > 2 else 0.1
        change = (_sample(values) - before).abs().max()
        steady = not change > tolerance * before.abs().max() + 1e-6
        # The response to noise also shows an edit to a compiled extension, which no trace does.
        fingerprint = traced.fingerprint and digest(traced.fingerprint, tensor_digest(before))
        return Layer(name, module, shape, batching, folded, axes, steady, fingerprint)
    return None


def _sample(values: Tensor) -> Tensor:
    steps = torch.arange(min(_N_SAMPLED, values.numel()), device=values.device)
    return values.take(steps * _SAMPLING_STEP % values.numel()).float()
