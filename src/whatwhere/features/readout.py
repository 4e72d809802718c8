"""Reading a layer whole, pooled over its positions, or at its class token."""

import fnmatch
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from torch import Tensor

from whatwhere._utils.errors import InputError, require_known
from whatwhere.features.axes import Axis, Factor, Role, roles
from whatwhere.features.class_token import AMBIGUOUS
from whatwhere.features.discovery import Layer
from whatwhere.models.model import Model

type Readouts = Literal["full", "pooled", "cls"]
READOUTS = get_args(Readouts.__value__)


@dataclass(frozen=True)
class Readout:
    """What is done to one layer's (n, *shape) values."""

    sizes: tuple[int, ...]
    """The shape that they are given first, in which no axis mixes channels with positions."""
    averaged: tuple[int, ...] = ()
    """Axes of `sizes`."""
    token: tuple[int, int] | None = None
    """An axis of `sizes`, and the only index that is kept of it."""
    is_flat: bool = True

    @property
    def shape(self) -> tuple[int, ...]:
        kept = [size for axis, size in enumerate(self.sizes) if axis not in self.averaged]
        return (math.prod(kept),) if self.is_flat else self.sizes

    def __call__(self, values: Tensor) -> Tensor:
        values = values.reshape(len(values), *self.sizes)
        if self.token is not None:
            axis, index = self.token
            values = values.narrow(1 + axis, index, 1)
        if self.averaged:
            values = values.float().mean(dim=[1 + axis for axis in self.averaged])
        return values.reshape(len(values), *self.shape)


def plan_readout(model: Model, layer: Layer, readout: str) -> Readout:
    """Under "cls", a layer without a class token is pooled. A vector is always read whole."""
    require_known("readout", readout, READOUTS)
    if readout == "full" or len(layer.shape) == 1:
        return Readout(layer.shape, is_flat=False)
    factors = factors_of(model, layer)
    if Role.UNKNOWN in roles(factors):
        raise InputError(
            f"The channels of {layer.name} in {model.name}, of shape {layer.shape}, could not be "
            f"told from its positions. Say which axis holds them, as in ww.Model(..., "
            f"channel_axis={{'{layer.name}': 0}}), or use the full readout."
        )
    sizes = tuple(factor.size for factor in factors)
    averaged = tuple(axis for axis, factor in enumerate(factors) if factor.role != Role.CHANNEL)
    token = _class_token(model, layer, factors) if readout == "cls" else None
    return Readout(sizes, averaged, token)


def factors_of(model: Model, layer: Layer) -> Axis:
    """The layer's axes, cut so that each holds either channels or positions."""
    for pattern, channel_axis in model.channel_axis.items():
        if fnmatch.fnmatchcase(layer.name, pattern):
            return _as_declared(layer, channel_axis)
    factors = list(layer.folded)
    for size, axis in zip(layer.shape[::-1][: len(layer.axes)][::-1], layer.axes, strict=True):
        if {Role.CHANNEL, Role.POSITION} <= roles(axis):
            factors.append(Factor(_role_of_mixed(axis, layer.axes), size))
        else:
            factors.extend(axis)
    return tuple(factors)


def _role_of_mixed(axis: Axis, axes: Sequence[Axis]) -> Role:
    """Neighbouring patches merged into the channels are channels, and the reverse are positions."""
    channels_elsewhere = any(roles(other) == {Role.CHANNEL} for other in axes)
    return Role.POSITION if channels_elsewhere and axis[0].role == Role.POSITION else Role.CHANNEL


def _as_declared(layer: Layer, channel_axis: int) -> Axis:
    if not -len(layer.shape) <= channel_axis < len(layer.shape):
        raise InputError(f"{layer.name} has the shape {layer.shape}, so no axis {channel_axis}.")
    factors = [Factor(Role.POSITION, size) for size in layer.shape]
    factors[channel_axis] = Factor(Role.CHANNEL, layer.shape[channel_axis])
    return tuple(factors)


def _class_token(model: Model, layer: Layer, factors: Axis) -> tuple[int, int] | None:
    for axis, factor in enumerate(factors):
        if factor.class_token is None:
            continue
        index = factor.class_token if model.class_token is None else model.class_token
        if index == AMBIGUOUS or not 0 <= index < factor.size:
            raise InputError(
                f"{model.name} adds tokens to its patches, or reorders them. Say which of the "
                f"{factor.size} tokens of {layer.name} is the class token, as in ww.Model(..., "
                "class_token=0), or use the pooled readout."
            )
        return axis, index
    return None


def describe_axes(model: Model, layer: Layer) -> str:
    """For the table of layers: "64 channels, 3136 positions"."""
    factors = factors_of(model, layer)
    if len(layer.shape) == 1:
        return "a vector"
    if Role.UNKNOWN in roles(factors):
        return "unknown"
    n_channels = math.prod(factor.size for factor in factors if factor.role == Role.CHANNEL)
    text = f"{n_channels} channels, {math.prod(layer.shape) // n_channels} positions"
    tokens = {factor.class_token for factor in factors} - {None}
    if AMBIGUOUS in tokens:
        return f"{text}, other tokens"
    return f"{text}, class token" if tokens else text
