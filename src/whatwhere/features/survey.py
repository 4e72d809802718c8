"""Finding out which layers a network has, by running it on noise."""

from dataclasses import dataclass

import torch
from torch import Tensor

from whatwhere.errors import InputError, first_line
from whatwhere.features import taps
from whatwhere.models.fingerprint import tensor_digest
from whatwhere.models.model import Model

_SAMPLED_VALUES = 4096


@dataclass(frozen=True)
class Layer:
    name: str
    module: str
    shape: tuple[int, ...]
    """For one stimulus."""
    batch_axis: int
    steady: bool
    """Whether a stimulus gives the same values whatever else is in the batch."""
    behaviour: str
    """A digest of its response to noise, which catches changes that the weights do not show."""

    def by_stimulus(self, tensor: Tensor) -> Tensor:
        """(n, *shape), also where the batch is not the first axis, or is merged with frames."""
        return tensor.movedim(self.batch_axis, 0).reshape(-1, *self.shape)


@dataclass(frozen=True)
class Survey:
    layers: dict[str, Layer]
    """In the order in which they are computed."""
    contiguous: bool
    """Whether the network needs its input in contiguous memory. Channels last is faster."""


def survey(model: Model, device: torch.device) -> Survey:
    frames = [model.frames] if model.frames else []
    shape = (3, *frames, *model.shape, 3)
    noise = torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    noise[2] //= 4
    if model.depth:
        slope = torch.linspace(1, 2, model.shape[1]).expand(shape[:-1])
        noise = torch.cat([noise, slope[..., None]], dim=-1)
    with taps.evaluating(model.module, device):
        for contiguous in (False, True):
            try:
                return Survey(_compare_batches(model, noise.to(device), contiguous), contiguous)
            except (RuntimeError, ValueError, AssertionError, TypeError) as error:
                failure = error
    raise InputError(
        f"{model.name} failed on an input of shape {tuple(model.as_input(noise).shape)} "
        f"({first_line(failure)}); declare its input with ww.Model."
    ) from failure


def _compare_batches(model: Model, noise: Tensor, contiguous: bool) -> dict[str, Layer]:
    """Run two inputs, then the same two and a third: the axis that grows is the batch."""
    shapes: dict[str, torch.Size] = {}
    samples: dict[tuple[str, int], Tensor] = {}
    layers = {}

    def sample(tensor: Tensor, axis: int, n: int) -> Tensor:
        first = tensor.narrow(axis, 0, tensor.shape[axis] // n)
        while first.numel() > _SAMPLED_VALUES:
            longest = max(range(first.ndim), key=first.size)
            first = first[(slice(None),) * longest + (slice(None, None, 2),)]
        return first.float().clone()

    def from_two(name: str, _module: str, tensor: Tensor) -> None:
        shapes[name] = tensor.shape
        for axis in range(min(2, tensor.ndim)):
            if tensor.shape[axis] % 2 == 0:
                samples[name, axis] = sample(tensor, axis, 2)

    def from_three(name: str, module: str, tensor: Tensor) -> None:
        before = shapes.get(name, ())
        grown = [axis for axis, size in enumerate(before) if tensor.shape[axis] != size]
        if len(grown) != 1 or (name, grown[0]) not in samples or not tensor.numel():
            return
        axis, (length, *rest) = grown[0], tensor.movedim(grown[0], 0).shape
        if 2 * length != 3 * before[axis]:
            return
        old, new = samples[name, axis], sample(tensor, axis, 3)
        steady = (
            not (new - old).abs().max()
            > (1e-3 if tensor.element_size() > 2 else 0.1) * old.abs().max() + 1e-6
        )
        shape = (*([length // 3] if length > 3 or not rest else []), *rest)
        layers[name] = Layer(name, module, shape, axis, steady, tensor_digest(new))

    modules = taps.submodules(model.module)
    taps.run(model, noise[:2], modules, from_two, contiguous=contiguous)
    taps.run(model, noise, modules, from_three, contiguous=contiguous)
    return layers
