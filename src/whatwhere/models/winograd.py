"""3 x 3 convolutions on a CPU in a quarter of the multiplications (Lavin and Gray, 2016).

A 6 x 6 tile and a filter are each evaluated as polynomials at 0, +-A, +-B and infinity, on both
axes. The 36 products, summed over channels, are interpolated to 4 x 4 outputs.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from whatwhere.arrays import FloatArray, aligned
from whatwhere.kernels import bare, inlined
from whatwhere.models.team import team_spans
from whatwhere.models.vectors import (
    FEATURES,
    LANES,
    ROWS,
    can_take,
    in_turn,
    load,
    products,
    store,
    zero,
)

_A, _B = 0.625, 1.5
"""With these, rounding errors are about twice a direct convolution's."""
_TILES_AT_ONCE, _MIN_SIDE = 96, 4


@contextlib.contextmanager
def accelerated(network: nn.Module) -> Iterator[None]:
    """Within this, those convolutions of `network` that gain by it go through `convolve`."""
    found = (part for part in network.modules() if isinstance(part, nn.Conv2d))
    chosen = [conv for conv in found if "+avx2" in FEATURES and _has_the_form(conv)]
    for part in chosen:
        vars(part)["_conv_forward"] = functools.partial(_conv_forward, part)
    try:
        yield
    finally:
        for part in chosen:
            del part._conv_forward


def _has_the_form(part: nn.Conv2d) -> bool:
    if getattr(part._conv_forward, "__func__", None) is not nn.Conv2d._conv_forward:
        return False
    plain = (part.stride, part.dilation, part.groups) == ((1, 1), (1, 1), 1)
    return plain and part.padding in ((1, 1), "same") and part.padding_mode == "zeros"


def _conv_forward(conv: nn.Conv2d, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    given = (x, weight.detach(), *([] if bias is None else [bias.detach()]))
    if (
        not torch.is_grad_enabled()
        and all(can_take(own) for own in given)
        and x.is_contiguous(memory_format=torch.channels_last)
        and weight.shape[1:] == (x.shape[1], 3, 3)
        and (bias is None or bias.shape == weight.shape[:1])
        and x.shape[1] % LANES == len(weight) % LANES == 0
        and min(x.shape[2:]) >= _MIN_SIDE
    ):
        return convolve(x, weight, bias)
    return nn.Conv2d._conv_forward(conv, x, weight, bias)


def convolve(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """With stride 1 and padding 1. Channels lie last in memory, in multiples of `LANES`."""
    (n, n_in, height, width), n_out = images.shape, len(weight)
    out = images.new_empty(n, height, width, n_out)
    panels = weight.detach().reshape(-1, LANES, 9 * n_in).transpose(1, 2).contiguous().numpy()
    shift = (images.new_zeros(n_out) if bias is None else bias.detach().contiguous()).numpy()
    pixels, maps = images.permute(0, 2, 3, 1).numpy(), out.numpy()

    def fill(tiles: slice) -> None:
        count = tiles.stop - tiles.start
        size = ROWS * -(-count // (ROWS * -(-count // _TILES_AT_ONCE)))
        # The spare row and columns keep the 36 planes from competing for one set of the cache.
        n_rows, n_columns = 36 * (size + 1), n_in + 16
        room = (
            aligned(n_rows * n_columns).reshape(n_rows, -1),
            *(aligned(n * LANES) for n in (36 * (n_in + 1), n_rows, 36)),
            in_turn(n_in),
        )
        _fill(pixels, panels, shift, tiles.start, tiles.stop, room, maps)

    team_spans(fill, n * -(-height // 4) * -(-width // 4))
    return out.permute(0, 3, 1, 2)


@inlined
def _of_pixels(d: Any, out: FloatArray, at: int, step: int) -> None:
    a2, b2 = _A * _A, _B * _B
    store(out, at, a2 * b2 * d[0] - (a2 + b2) * d[2] + d[4])
    even, odd = d[4] - b2 * d[2], d[3] - b2 * d[1]
    store(out, at + step, even + _A * odd)
    store(out, at + 2 * step, even - _A * odd)
    even, odd = d[4] - a2 * d[2], d[3] - a2 * d[1]
    store(out, at + 3 * step, even + _B * odd)
    store(out, at + 4 * step, even - _B * odd)
    store(out, at + 5 * step, a2 * b2 * d[1] - (a2 + b2) * d[3] + d[5])


@inlined
def _of_filter(g: FloatArray, start: int, stride: int, out: FloatArray, at: int, step: int) -> None:
    g0, g1, g2 = load(g, start), load(g, start + stride), load(g, start + 2 * stride)
    a2, b2 = _A * _A, _B * _B
    store(out, at, 1 / (a2 * b2) * g0)
    scale = 1 / (2 * a2 * (a2 - b2))
    even = scale * g0 + scale * a2 * g2
    store(out, at + step, even + scale * _A * g1)
    store(out, at + 2 * step, even - scale * _A * g1)
    scale = 1 / (2 * b2 * (b2 - a2))
    even = scale * g0 + scale * b2 * g2
    store(out, at + 3 * step, even + scale * _B * g1)
    store(out, at + 4 * step, even - scale * _B * g1)
    store(out, at + 5 * step, g2)


@inlined
def _six(values: FloatArray, at: int, step: int) -> Any:
    return (
        load(values, at),
        load(values, at + step),
        load(values, at + 2 * step),
        load(values, at + 3 * step),
        load(values, at + 4 * step),
        load(values, at + 5 * step),
    )


@inlined
def _interpolated(m: Any) -> Any:
    even_a, odd_a, even_b, odd_b = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return (
        m[0] + even_a + even_b,
        _A * odd_a + _B * odd_b,
        _A * _A * even_a + _B * _B * even_b,
        _A * _A * _A * odd_a + _B * _B * _B * odd_b + m[5],
    )


@inlined
def _corner(maps: FloatArray, tile: int) -> tuple[int, int, int]:
    down, across = (maps.shape[1] + 3) // 4, (maps.shape[2] + 3) // 4
    return tile // (down * across), tile // across % down * 4, tile % across * 4


@inlined
def _read_tile(
    pixels: FloatArray, tile: int, work: FloatArray, out: FloatArray, at: int, plane: int
) -> None:
    (_, height, width, n_in), (image, top, left) = pixels.shape, _corner(pixels, tile)
    for channel in range(0, n_in, LANES):
        for i in range(6):
            for j in range(6):
                y, x = top + i - 1, left + j - 1
                inside = (0 <= y < height) & (0 <= x < width)
                place = ((image * height + y) * width + x) * n_in + channel
                store(work, (6 * i + j) * LANES, load(pixels, place) if inside else zero())
            _of_pixels(_six(work, 6 * i * LANES, LANES), work, 6 * i * LANES, LANES)
        for j in range(6):
            _of_pixels(_six(work, j * LANES, 6 * LANES), out, at + channel + j * plane, 6 * plane)


@inlined
def _read_filters(panel: FloatArray, work: FloatArray, out: FloatArray) -> None:
    """They are transformed for every few tiles: kept, they would take four times the weights' memory."""
    plane = len(out) // 36
    for channel in range(len(panel) // 9):
        for i in range(3):
            _of_filter(panel, (9 * channel + 3 * i) * LANES, LANES, work, 6 * i * LANES, LANES)
        for j in range(6):
            _of_filter(work, j * LANES, 6 * LANES, out, j * plane + channel * LANES, 6 * plane)


@inlined
def _write_tile(
    sums: FloatArray,
    at: int,
    work: FloatArray,
    bias: FloatArray,
    maps: FloatArray,
    tile: int,
    channel: int,
) -> None:
    (_, height, width, n_out), (image, top, left) = maps.shape, _corner(maps, tile)
    plane = len(sums) // 36
    for j in range(6):
        column = _interpolated(_six(sums, at + j * plane, 6 * plane))
        for i in range(4):
            store(work, (6 * i + j) * LANES, column[i])
    for i in range(min(4, height - top)):
        row = _interpolated(_six(work, 6 * i * LANES, LANES))
        for j in range(4):
            if left + j < width:
                place = ((image * height + top + i) * width + left + j) * n_out + channel
                store(maps, place, row[j] + load(bias, channel))


@bare
def _fill(
    pixels: FloatArray,
    panels: FloatArray,
    bias: FloatArray,
    start: int,
    stop: int,
    room: Any,
    maps: FloatArray,
) -> None:
    """A panel is the filters of `LANES` output channels."""
    (tiles, filters, sums, work, terms), n_in = room, pixels.shape[3]
    size = len(tiles) // 36 - 1
    for first in range(start, stop, size):
        count = min(size, stop - first)
        for tile in range(count):
            _read_tile(pixels, first + tile, work, tiles, tile * tiles.shape[1], tiles.size // 36)
        for panel in range(len(panels)):
            _read_filters(panels[panel], work, filters)
            for point in range(36):
                for tile in range(0, count, ROWS):
                    row = point * (size + 1) + tile
                    own = products(tiles, row, filters, point * (n_in + 1) * LANES, terms)
                    for i in range(ROWS):
                        store(sums, (row + i) * LANES, own[i])
            for tile in range(count):
                _write_tile(sums, tile * LANES, work, bias, maps, first + tile, panel * LANES)
