"""Which axes of a layer hold channels, measured by following the input's axes through the network.

A shape cannot tell: a map may have as many channels as rows, and windows or frames may be folded
into the batch. So each tensor's memory is labelled, by stride, with what it runs over. Any reshaping
or permutation is then understood from its strides alone, and only operations that compute need rules.
"""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from whatwhere.features.class_token import AMBIGUOUS, ClassTokenFinder, Piece
from whatwhere.models.tracing import ByMemory, Call, Observer, Trace


class Role(enum.Enum):
    BATCH = enum.auto()
    POSITION = enum.auto()
    """Space, time or tokens."""
    CHANNEL = enum.auto()
    UNKNOWN = enum.auto()


@dataclass(frozen=True)
class Factor:
    """An axis, or one of several that were flattened into one."""

    role: Role
    size: int
    class_token: int | None = None
    """Its index along this factor, or `class_token.AMBIGUOUS`."""


type Axis = tuple[Factor, ...]
"""From the slowest factor to the fastest; empty for an axis of length 1."""

_INPUT_ROLES = {"C": Role.CHANNEL, "T": Role.POSITION, "H": Role.POSITION, "W": Role.POSITION}
_SOFTMAXES = ("_softmax", "_safe_softmax")
_COPIES = ("clone", "_to_copy")
_PRODUCTS = {
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "addmm": ("mat1", "mat2"),
    "baddbmm": ("batch1", "batch2"),
}


def roles(*axes: Axis | None) -> set[Role]:
    return {factor.role for axis in axes for factor in axis or ()}


def _axis(role: Role, size: int) -> Axis:
    return (Factor(role, size),) if size > 1 else ()


def _resized(axis: Axis | None, size: int) -> Axis | None:
    """After pooling, padding or cropping. None is an axis that has grown from length 1."""
    if axis and math.prod(factor.size for factor in axis) == size:
        return axis
    for role in (Role.UNKNOWN, Role.POSITION if Role.BATCH in roles(axis) else Role.CHANNEL):
        if role in roles(axis):
            return _axis(role, size)
    return _axis(Role.POSITION, size) if axis else None


def _completed(axes: Sequence[Axis | None], shape: Sequence[int]) -> list[Axis]:
    """A new axis, as from stacking frames, holds positions if the channels lie elsewhere."""
    role = Role.POSITION if Role.CHANNEL in roles(*axes) else Role.CHANNEL
    return [
        _axis(role, size) if axis is None or size < 2 else axis
        for axis, size in zip(axes, shape, strict=True)
    ]


def _mixed_by_weights(mixed: Axis, others: Sequence[Axis], size: int) -> Axis | None:
    """Weights turn an axis into channels, unless they mix the tokens of channels that lie elsewhere."""
    if roles(mixed) == {Role.POSITION} and Role.CHANNEL in roles(*others):
        return _resized(mixed, size)
    return _axis(Role.CHANNEL, size)


class AxisTracker(Observer):
    """Knows the axes of every tensor that `network` has computed from `inputs` under `trace`."""

    def __init__(self, trace: Trace, network: nn.Module, inputs: Tensor, order: str) -> None:
        self._trace = trace
        trace.observers.append(self)
        self._class_tokens = ClassTokenFinder(network)
        self._labels = ByMemory[list[tuple[int, Factor]]]()
        self._written_tokens = ByMemory[tuple[int, Factor]]()
        """For a sequence that is filled in place: its stride in bytes, and its tokens."""
        self._softmaxed = ByMemory[bool]()
        input_roles = [Role.BATCH, *(_INPUT_ROLES[letter] for letter in order)]
        self._label(inputs, list(map(_axis, input_roles, inputs.shape, strict=True)))

    def axes(self, tensor: Tensor) -> list[Axis]:
        labels = self._labels.get(tensor)
        if labels is None:
            return [_axis(Role.UNKNOWN, size) for size in tensor.shape]
        written = self._written_tokens.get(tensor)
        if written:
            labels = [written if step == written[0] else (step, factor) for step, factor in labels]
        n_bytes = tensor.element_size()
        found = [
            _read_axis(labels, stride * n_bytes, size, int(tensor.storage_offset()) * n_bytes)
            for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
        ]
        return _completed(found, tensor.shape)

    def _label(self, tensor: Tensor, axes: Sequence[Axis]) -> None:
        """Store each factor with its stride in bytes, the slowest first."""
        labels = []
        for axis, stride in zip(axes, tensor.stride(), strict=True):
            step = stride * tensor.element_size()
            for factor in reversed(axis):
                labels.append((step, factor))
                step *= factor.size
        self._labels.set(tensor, sorted(labels, key=lambda label: -label[0]))

    def after(self, call: Call, results: Sequence[Tensor]) -> None:
        self._class_tokens.follow(call, results, self._trace.from_stimulus)
        if call.name == "copy_" and not self._trace.from_stimulus(call.arguments["src"]):
            self._note_written_token(results[0], call.arguments["src"])
        if not call.from_stimulus:
            return
        for result in results:
            if result.layout == torch.strided and self._labels.get(result) is None:
                axes = _completed(self._result_axes(call, result), result.shape)
                self._label(result, _reordered(call, axes))
            if call.name in _SOFTMAXES or (
                call.name in _COPIES and self._softmaxed.get(call.inputs[0])
            ):
                self._softmaxed.set(result, True)

    def _note_written_token(self, target: Tensor, source: Tensor) -> None:
        """As in ``tokens[:, 0] = self.cls_token``."""
        whole = target._base
        if whole is None or not self._class_tokens.is_learned(source):
            return
        spanned = [
            stride for stride, size in zip(target.stride(), target.shape, strict=True) if size > 1
        ]
        for stride, size in zip(whole.stride(), whole.shape, strict=True):
            if size > 1 and stride not in spanned:
                index = (
                    (int(target.storage_offset()) - int(whole.storage_offset())) // stride % size
                )
                tokens = Factor(Role.POSITION, size, index)
                self._written_tokens.set(whole, (stride * whole.element_size(), tokens))

    def _result_axes(self, call: Call, result: Tensor) -> Sequence[Axis | None]:
        if call.name in _PRODUCTS:
            left, right = (call.arguments[name] for name in _PRODUCTS[call.name])
            return self._of_product(left, right, result)
        sources = list(filter(self._trace.from_stimulus, call.inputs))
        first = self.axes(sources[0])
        match call.name:
            case "convolution" | "_convolution" if sources[0] is call.inputs[0]:
                return _of_convolution(first, result.shape)
            case "cat":
                return self._of_concatenation(call, sources, result)
            case "stack":
                place = call.arguments.get("dim", 0) % result.ndim
                return [*first[:place], None, *first[place:]]
            case "index" if sources[0] is call.inputs[0]:
                return _of_indexing(first, call.arguments["indices"], result.shape)
            case "im2col" | "col2im" if result.ndim > 2:
                positions = [_axis(Role.POSITION, size) for size in result.shape[2:]]
                return [first[0], _axis(Role.CHANNEL, result.shape[1]), *positions]
            case "mkldnn_rnn_layer" if result.ndim > 1:
                return [*first[-result.ndim : -1], _axis(Role.CHANNEL, result.shape[-1])]
        if result.ndim < len(first) and call.arguments.get("dim") is not None:
            reduced = torch.tensor(call.arguments["dim"]).flatten() % len(first)
            kept = [axis for place, axis in enumerate(first) if place not in reduced]
            if len(kept) == result.ndim:
                return list(map(_resized, kept, result.shape, strict=True))
        if result.ndim == len(first) or torch.Tag.pointwise in call.operator.tags or call.written:
            return self._in_place_of(call, sources, result)
        return [_axis(Role.UNKNOWN, size) for size in result.shape]

    def _in_place_of(
        self, call: Call, sources: Sequence[Tensor], result: Tensor
    ) -> list[Axis | None]:
        """For operations that keep each axis where it is: sums, norms, pools, attention."""
        described = [(source.shape, self.axes(source)) for source in sources]
        found: list[Axis | None] = []
        for place in range(-result.ndim, 0):
            size = result.shape[place]
            aligned = [
                (shape[place], axes[place]) for shape, axes in described if len(axes) >= -place
            ]
            whole = [axis for length, axis in aligned if length == size]
            if whole:
                found.append(max(whole, key=_how_well_known))
            else:
                found.append(_resized(aligned[0][1], size) if aligned else None)
        if torch.Tag.pointwise in call.operator.tags and Role.POSITION in roles(*found):
            # An axis that only the weights have is one of filters, as in ``(x[:, None] * w).sum(2)``.
            pairs = zip(found, result.shape, strict=True)
            return [_axis(Role.CHANNEL, size) if axis is None else axis for axis, size in pairs]
        return found

    def _of_product(self, left: Tensor, right: Tensor, result: Tensor) -> list[Axis | None]:
        *left_batch, rows, left_inner = self.axes(left)
        *right_batch, right_inner, columns = self.axes(right)
        n_rows, n_columns = result.shape[-2:]
        if not self._trace.from_stimulus(right):
            return [
                *left_batch,
                rows,
                _mixed_by_weights(left_inner, [*left_batch, rows], n_columns),
            ]
        if not self._trace.from_stimulus(left):
            others = [*right_batch, columns]
            return [*right_batch, _mixed_by_weights(right_inner, others, n_rows), columns]
        if self._softmaxed.get(left) and roles(left_inner) == {Role.POSITION}:
            # Attention: each row is a query's summary of the positions, even a learned query's.
            rows = _axis(Role.POSITION, n_rows) if roles(rows) == {Role.CHANNEL} else rows
        return [*left_batch, rows, columns]

    def _of_concatenation(
        self, call: Call, sources: Sequence[Tensor], result: Tensor
    ) -> list[Axis | None]:
        place = call.arguments.get("dim", 0) % result.ndim
        size = result.shape[place]
        tensors = [tensor for tensor in call.inputs if tensor.numel()]
        longest = max(sources, key=Tensor.numel)
        axes: list[Axis | None] = list(self.axes(longest))
        joined = axes[place] or ()
        if Role.BATCH in roles(joined) and size == len(tensors) * longest.shape[place]:
            axes[place] = (*_axis(Role.POSITION, len(tensors)), *joined)
            return axes
        axes[place] = _resized(joined, size)
        if roles(_completed(axes, result.shape)[place]) == {Role.POSITION}:
            pieces = [self._piece(tensor, place) for tensor in tensors]
            is_sequence = Role.POSITION not in roles(*axes[:place], *axes[place + 1 :])
            class_token = self._class_tokens.find(pieces, is_sequence=is_sequence)
            axes[place] = (Factor(Role.POSITION, size, class_token),)
        return axes

    def _piece(self, tensor: Tensor, place: int) -> Piece:
        axis = self.axes(tensor)[place]
        known = axis[0].class_token if len(axis) == 1 else None
        return Piece(tensor, tensor.shape[place], self._trace.from_stimulus(tensor), known)


def _read_axis(
    labels: Sequence[tuple[int, Factor]], stride: int, size: int, offset: int
) -> Axis | None:
    """The factors that an axis of a view runs over. `stride` and `offset` are in bytes."""
    axis = []
    for step, factor in labels:
        if step <= stride * (size - 1) and step * factor.size > stride:
            length = min(step * factor.size, stride * size) // max(step, stride)
            start = offset // step % factor.size
            class_token = _in_slice(factor, start, length) if stride <= step else None
            axis.append(Factor(factor.role, length, class_token))
    return _resized(tuple(axis), size)


def _in_slice(factor: Factor, start: int, length: int) -> int | None:
    """The class token's index in a slice of the tokens."""
    if factor.class_token in (None, AMBIGUOUS):
        return factor.class_token
    index = factor.class_token - start
    return index if 0 <= index < length else None


def _reordered(call: Call, axes: Sequence[Axis]) -> list[Axis]:
    """Move the class token along with the tokens, where an operation changes their order."""
    moved = list(axes)
    if call.name not in ("flip", "roll", "gather", "index_select", "sort"):
        return moved
    places = torch.tensor(call.arguments.get("dims", call.arguments.get("dim", -1))).flatten()
    for number, place in enumerate(places.tolist()):
        tokens = axes[place][0] if len(axes[place]) == 1 else None
        if tokens is None or tokens.class_token in (None, AMBIGUOUS):
            continue
        index = AMBIGUOUS
        if call.name == "flip":
            index = tokens.size - 1 - tokens.class_token
        elif call.name == "roll":
            index = (tokens.class_token + call.arguments["shifts"][number]) % tokens.size
        moved[place] = (Factor(tokens.role, tokens.size, index),)
    return moved


def _how_well_known(axis: Axis) -> tuple[bool, bool]:
    return Role.UNKNOWN not in roles(axis), any(f.class_token is not None for f in axis)


def _of_convolution(axes: Sequence[Axis], shape: Sequence[int]) -> list[Axis | None]:
    batch, channels, *slid = axes
    # Channel attention slides its kernel along the channels.
    over_channels = len(slid) == 1 and roles(*slid) == {Role.CHANNEL}
    role = Role.CHANNEL if over_channels else Role.POSITION
    positions = [
        _resized(axis, size) if roles(axis) == {role} else _axis(role, size)
        for axis, size in zip(slid, shape[2:], strict=True)
    ]
    others = slid if over_channels else []
    return [batch, _mixed_by_weights(channels, others, shape[1]), *positions]


def _of_indexing(
    axes: Sequence[Axis], indices: Sequence[Tensor | None], shape: Sequence[int]
) -> list[Axis | None]:
    places = [place for place, index in enumerate(indices) if index is not None]
    before = axes[: places[0]]
    after = axes[places[-1] + 1 :]
    n_new = len(shape) - len(before) - len(after)
    is_mask = any(index is not None and index.dtype == torch.bool for index in indices)
    if is_mask or places[-1] - places[0] >= len(places):
        return [_axis(Role.UNKNOWN, size) for size in shape]
    indexed = roles(*(axes[place] for place in places))
    role = Role.CHANNEL if indexed == {Role.CHANNEL} else Role.POSITION
    new = [_axis(role, size) for size in shape[len(before) : len(before) + n_new]]
    if any(factor.class_token is not None for place in places for factor in axes[place]):
        new[-1:] = [
            tuple(replace(factor, class_token=AMBIGUOUS) for factor in axis) for axis in new[-1:]
        ]
    return [*before, *new, *after]
