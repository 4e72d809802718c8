"""A pathway's block on a CPU, without gradients: one clip at a time, inside the core's own cache.

A vector is a run of positions in one frame and channel, so maps keep their channels first, as
features are stored.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from whatwhere.arrays import FloatArray, IntArray
from whatwhere.models.team import team_spans
from whatwhere.models.vectors import (
    LANES,
    ROWS,
    aligned,
    can_take,
    compiled,
    in_turn,
    inlined,
    load,
    products,
    relu,
    spread,
    store,
)


class _Planes(NamedTuple):
    """The first convolution's output for one frame: a plane a channel, between empty margins.

    It is held three times: without its last column, whole, and without its first. A shift along a
    plane then never reaches round an edge.
    """

    size: int
    margin: int
    masks: FloatArray
    window: IntArray
    """The terms of the 3 x 3 convolution."""


@functools.cache
def _planes(n_channels: int, height: int, width: int) -> _Planes:
    margin, column = -(-(width + 1) // LANES) * LANES, np.arange(height * width) % width
    # An odd number of vectors spreads the planes over the cache.
    size = ((height * width + 2 * margin) // LANES | 1) * LANES
    down, across, channel = np.indices((3, 3, n_channels)).reshape(3, -1)
    places = (across * n_channels + channel) * size + (down - 1) * width + across - 1
    masks = np.array([column < width - 1, column >= 0, column > 0], np.float32)
    return _Planes(size, margin, masks, np.column_stack([np.arange(len(places)), places]))


def suits(x: Tensor, first: nn.Conv3d) -> bool:
    """Any other input is left to PyTorch, to compute or to refuse."""
    if not can_take(x) or x.ndim != 5 or first.weight.dtype != x.dtype:
        return False
    whole = x.shape[3] * x.shape[4] % LANES == first.out_channels % ROWS == 0
    return whole and x.shape[1] == first.in_channels


def run(x: Tensor, convolutions: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """From (n, C, T, H, W), and the weights and biases of the three convolutions and any skip."""
    matrices = [own.movedim(1, -1).flatten(1).contiguous().numpy() for own, _ in convolutions]
    biases = [own.numpy() for _, own in convolutions]
    weights = (*matrices, np.empty((0, 0), np.float32))[:4]
    shifts = (biases[0], biases[1], sum(biases[3:], biases[2]))
    clips, n_inner = x.contiguous().flatten(3).numpy(), len(weights[0])
    out, planes = torch.empty(len(x), len(weights[2]), *x.shape[2:]), _planes(n_inner, *x.shape[3:])
    maps = out.numpy()

    def fill(part: slice) -> None:
        room = (aligned(n) for n in (clips[0].size, 3 * n_inner * planes.size, n_inner * LANES))
        _fill(clips[part], weights, shifts, planes, tuple(room), maps[part])

    team_spans(fill, len(x))
    return out


@inlined
def _to_planes(
    sums: Any, bias: FloatArray, row: int, at: int, planes: _Planes, out: FloatArray
) -> None:
    for i in range(ROWS):
        values = relu(sums[i] + spread(bias, row + i))
        for copy in range(3):
            place = (copy * len(bias) + row + i) * planes.size + planes.margin + at
            store(out, place, values * load(planes.masks, copy * planes.masks.shape[1] + at))


@compiled
def _fill(
    clips: FloatArray, weights: Any, biases: Any, planes: _Planes, room: Any, out: FloatArray
) -> None:
    (first, second, third, skip), (packed, framed, inner) = weights, room
    (n_in, n_frames, area), n_inner = clips.shape[1:], len(first)
    reach, terms = first.shape[1] // n_in // 2, in_turn(max(first.shape[1], n_inner))
    of_input, of_inner = terms[:n_in], terms[:n_inner]
    for clip in range(len(clips)):
        x, y = clips[clip], out[clip]
        # To (position, frame, channel), where a frame's neighbours in time lie beside it.
        for channel, frame in np.ndindex(n_in, n_frames):
            for at in range(0, area, LANES):
                values = load(x, (channel * n_frames + frame) * area + at)
                store(packed, (at * n_frames + frame * LANES) * n_in + channel * LANES, values)
        for frame in range(n_frames):
            taps = terms[
                max(reach - frame, 0) * n_in : (min(n_frames - frame, reach + 1) + reach) * n_in
            ]
            for at in range(0, area, LANES):
                start = (at * n_frames + (frame - reach) * LANES) * n_in
                for row in range(0, n_inner, ROWS):
                    sums = products(first, row, packed, start, taps)
                    _to_planes(sums, biases[0], row, at, planes, framed)
            for at in range(0, area, LANES):
                for row in range(0, n_inner, ROWS):
                    sums = products(second, row, framed, planes.margin + at, planes.window)
                    for i in range(ROWS):
                        store(inner, (row + i) * LANES, relu(sums[i] + spread(biases[1], row + i)))
                start = (at * n_frames + frame * LANES) * n_in
                for row in range(0, len(third), ROWS):
                    sums = products(third, row, inner, 0, of_inner)
                    skipped = products(skip, row, packed, start, of_input) if len(skip) else sums
                    for i in range(ROWS):
                        kept = skipped[i] if len(skip) else load(packed, start + (row + i) * LANES)
                        values = relu(sums[i] + spread(biases[2], row + i) + kept)
                        store(y, ((row + i) * n_frames + frame) * area + at, values)
