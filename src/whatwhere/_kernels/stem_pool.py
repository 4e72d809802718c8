"""The stem's convolution and pool on a CPU, in three eighths of the multiplications.

A quarter turn moves the pixels of a 7 x 7 window round 12 orbits of four, and leaves its middle. So
the four turns of a filter are a circular correlation along each orbit, which a four-point Fourier
transform turns into two real products and a complex one:

    y0, y2 = even + odd +- real,        y1, y3 = even - odd +- imaginary.

A pixel is one vector of all five frames' colours, so each product is a plain matrix product.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from whatwhere._kernels.compilation import bare, inlined
from whatwhere._kernels.team import team_spans
from whatwhere._kernels.vectors import LANES, ROWS, can_take, larger, load, loader, products, store
from whatwhere._utils.arrays import FloatArray, IntArray, aligned
from whatwhere._utils.parallel import one_blas_thread

N_FRAMES, _SIDE, _DEPTH = 5, 7, 16
_ORBITS = np.array(
    [
        [(i, j), (j, 6 - i), (6 - i, 6 - j), (6 - j, i)]
        for i, j in itertools.product(range(3), range(4))
    ]
)
_PART = len(_ORBITS) * _DEPTH
_EDGES = (0, _DEPTH + _PART, _DEPTH + 2 * _PART, _DEPTH + 4 * _PART)
"""In a transformed window: the middle and the even part, the odd part, the complex part."""
_ROWS_AT_ONCE = 1024
_pixel = loader(_DEPTH)


def suits(clips: Tensor, weight: Tensor) -> bool:
    """Any other input is left to PyTorch, to compute or to refuse."""
    if not can_take(clips) or clips.ndim != 5 or weight.dtype != clips.dtype:
        return False
    wide = clips.shape[4] >= 2 * ROWS and 4 * N_FRAMES * len(weight) >= LANES
    return wide and clips.shape[1:3] == (3, N_FRAMES)


def pool_and_moments(
    clips: Tensor, weight: Tensor, signs: Tensor, *, moments: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The max pool of the signed convolution, and each channel's mean and variance before it.

    The pool is (n, C, T, H / 4, W / 4). Its channels lie last in memory if gradients are wanted.

    Parameters
    ----------
    clips : (n, 3, 5, H, W)
    weight : (n_filters, 3, 5, 7, 7)
    signs : (4 * n_filters,)
    moments
        Without them, the mean and the variance are zero.
    """
    pixels = functional.pad(
        clips.permute(0, 3, 4, 2, 1).flatten(3), (0, 1, 3, 3, 3, 3)
    ).contiguous()
    by_column = signs.view(4, 1, -1).expand(-1, N_FRAMES, -1).flatten()
    pooled, mean, square = _TurnedPool.apply(pixels, by_column, moments, *_matrices(weight))
    mean, square = (own.view(4, N_FRAMES, -1).mean(dim=1).flatten() for own in (mean, square))
    turns = pooled.unflatten(3, (4, N_FRAMES, -1))
    if torch.is_grad_enabled():
        maps = turns.movedim(4, 1).flatten(4).movedim(-1, 1)
    else:
        maps = turns.permute(0, 3, 5, 4, 1, 2).contiguous().flatten(1, 2)
    return maps, mean.float(), (square - mean**2).float()


def _matrices(weight: Tensor) -> list[Tensor]:
    """From the parts of a transformed window to those of the output, (frame, filter) in each."""
    reach = N_FRAMES // 2
    padded = functional.pad(weight, (0, 0, 0, 0, reach, reach))
    shifted = torch.stack([padded[:, :, 2 * reach - t :][:, :, :N_FRAMES] for t in range(N_FRAMES)])
    taps = functional.pad(shifted.permute(4, 5, 3, 2, 0, 1).flatten(4).flatten(2, 3), (0, 0, 0, 1))
    w0, w1, w2, w3 = taps[_ORBITS[..., 0].T, _ORBITS[..., 1].T].flatten(1, 2)
    cosine, sine = (w0 - w2) / 2, (w1 - w3) / 2
    return [
        torch.cat([taps[3, 3], (w0 + w1 + w2 + w3) / 4]),
        (w0 - w1 + w2 - w3) / 4,
        torch.cat([torch.cat([cosine, sine], 1), torch.cat([sine, -cosine], 1)]),
    ]


def _panels(matrices: Sequence[Tensor]) -> tuple[FloatArray, IntArray, IntArray]:
    """The matrices as one, in panels of a vector's width: their values, terms, and each one's first term.

    Most weights are zero: those of other parts, and of frames out of a filter's reach.
    """
    whole = torch.block_diag(*matrices).detach().numpy()
    starts = np.minimum(np.arange(0, whole.shape[1], LANES), whole.shape[1] - LANES)
    panels = whole[:, starts[:, None] + np.arange(LANES)].swapaxes(0, 1)
    panel, row = np.nonzero(panels.any(axis=2))
    values = aligned(len(row) * LANES)
    values[:] = panels[panel, row].ravel()
    terms = np.column_stack([row, np.arange(len(row)) * LANES])
    return values, terms, np.searchsorted(panel, np.arange(len(panels) + 1))


class _TurnedPool(torch.autograd.Function):
    """Columns are (turn, frame, filter). Gives the pool, and each column's mean and mean square."""

    @staticmethod
    def forward(
        context: Any, pixels: Tensor, signs: Tensor, moments: bool, *matrices: Tensor
    ) -> tuple[Tensor, ...]:
        n, width, keep = len(pixels), len(signs), any(context.needs_input_grad)
        down, across = ((side - _SIDE) // 2 + 1 for side in pixels.shape[1:3])
        small = ((down + 1) // 2, (across + 1) // 2)
        maps = pixels.new_empty(n * keep, down, across, width)
        pooled, panels = pixels.new_empty(n, *small, width), _panels(matrices)

        def fill(clips: slice) -> FloatArray:
            sums = np.zeros((2 * moments, width))
            windows = aligned(across * _EDGES[-1]).reshape(across, -1)
            rows = maps.numpy()[clips] if keep else np.empty((1, 3, across, width), np.float32)
            own = pixels.numpy()[clips], pooled.numpy()[clips]
            _forward(*own, panels, signs.numpy(), windows, rows, sums)
            return sums if moments else np.zeros((2, width))

        mean, square = torch.from_numpy(sum(team_spans(fill, n)) / (n * down * across))
        context.save_for_backward(pixels, signs, maps, pooled)
        return pooled, mean.clone(), square.clone()

    @staticmethod
    def backward(context: Any, of_pooled: Tensor, of_mean: Tensor, of_square: Tensor) -> Any:
        pixels, signs, maps, pooled = (own.detach().numpy() for own in context.saved_tensors)
        width, sparse = len(signs), of_pooled.contiguous().numpy()
        count = maps.size // width
        shift, slope = ((own / count).float().numpy() for own in (of_mean, 2 * of_square))

        def gather(clips: slice) -> list[FloatArray]:
            totals: list[Any] = [0, 0, 0]
            left = np.empty(width, np.float32)
            size = max(1, _ROWS_AT_ONCE // math.prod(maps.shape[1:3]))
            windows = np.empty((size, *maps.shape[1:3], _EDGES[-1]), np.float32)
            for start in range(clips.start, clips.stop, size):
                own = slice(start, min(start + size, clips.stop))
                out = np.empty_like(maps[own])
                _spread_back(maps[own], signs, pooled[own], sparse[own], shift, slope, left, out)
                for clip, row in np.ndindex(out.shape[:2]):
                    _transform(pixels[start + clip], row, windows[clip, row])
                parts = np.split(windows[: len(out)].reshape(-1, _EDGES[-1]), _EDGES[1:-1], axis=1)
                of_parts = np.split(out.reshape(-1, width), [width // 4, width // 2], axis=1)
                for index in range(3):
                    totals[index] += parts[index].T @ of_parts[index]
            return totals

        with one_blas_thread():
            shares = team_spans(gather, len(maps))
        return None, None, None, *(torch.from_numpy(sum(own)) for own in zip(*shares, strict=True))


@inlined
def _to_turns(even: Any, odd: Any, real: Any, imaginary: Any) -> Any:
    plus, minus = even + odd, even - odd
    return plus + real, minus + imaginary, plus - real, minus - imaginary


@inlined
def _to_parts(a: Any, b: Any, c: Any, d: Any) -> Any:
    """The transpose of `_to_turns`."""
    first, second = a + c, b + d
    return first + second, first - second, a - c, b - d


@inlined
def _on_orbit(image: FloatArray, corner: int, orbit: int, turn: int) -> Any:
    down, across = _ORBITS[orbit, turn, 0], _ORBITS[orbit, turn, 1]
    return _pixel(image, corner + (down * image.shape[1] + across) * _DEPTH)


@bare
def _transform(image: FloatArray, row: int, out: FloatArray) -> None:
    """The windows of one row of the output."""
    for column in range(len(out)):
        corner, start = 2 * (row * image.shape[1] + column) * _DEPTH, column * _EDGES[-1]
        store(out, start, _pixel(image, corner + 3 * (image.shape[1] + 1) * _DEPTH))
        for orbit in range(len(_ORBITS)):
            parts = _to_parts(
                _on_orbit(image, corner, orbit, 0),
                _on_orbit(image, corner, orbit, 1),
                _on_orbit(image, corner, orbit, 2),
                _on_orbit(image, corner, orbit, 3),
            )
            for part in range(4):
                store(out, start + (orbit + 1) * _DEPTH + part * _PART, parts[part])


@inlined
def _butterflies(values: FloatArray, transposed: bool) -> None:
    n = len(values) // 4
    a, b, c, d = values, values[n:], values[2 * n :], values[3 * n :]
    for i in range(n):
        own = a[i], b[i], c[i], d[i]
        a[i], b[i], c[i], d[i] = _to_parts(*own) if transposed else _to_turns(*own)


@inlined
def _pool_row(maps: FloatArray, last: int, out: FloatArray) -> None:
    n_rows, across, width = maps.shape
    top, middle, bottom = max(last // 2 * 2 - 1, 0) % n_rows, last // 2 * 2 % n_rows, last % n_rows
    for column in range(len(out)):
        for step in range(0, width, LANES):
            start = min(step, width - LANES)
            best = load(maps, (middle * across + 2 * column) * width + start)
            for y in (top, middle, bottom):
                for x in (max(2 * column - 1, 0), 2 * column, min(2 * column + 1, across - 1)):
                    best = larger(best, load(maps, (y * across + x) * width + start))
            store(out, column * width + start, best)


@bare
def _forward(
    pixels: FloatArray,
    pooled: FloatArray,
    panels: Any,
    signs: FloatArray,
    windows: FloatArray,
    maps: FloatArray,
    sums: FloatArray,
) -> None:
    """`maps` get the four signed turns. They may be just three rows, which then serve in rotation."""
    (weights, terms, firsts), (n_kept, n_rows, across, width) = panels, maps.shape
    down = (pixels.shape[1] - _SIDE) // 2 + 1
    for number in range(len(pixels) * down):
        clip, row = divmod(number, down)
        own = maps[clip % n_kept]
        line = own[row % n_rows]
        _transform(pixels[clip], row, windows)
        for panel in range(len(firsts) - 1):
            start, used = (
                min(panel * LANES, width - LANES),
                terms[firsts[panel] : firsts[panel + 1]],
            )
            for step in range(0, across, ROWS):
                column = min(step, across - ROWS)
                parts = products(windows, column, weights, 0, used)
                for i in range(ROWS):
                    store(line, (column + i) * width + start, parts[i])
        for column in range(across):
            values = line[column]
            _butterflies(values, False)
            for i in range(width):
                values[i] *= signs[i]
            for i in range(width if len(sums) else 0):
                sums[0, i] += values[i]
                sums[1, i] += np.float64(values[i]) * np.float64(values[i])
        if row % 2 or row == down - 1:
            _pool_row(own, row, pooled[clip, row // 2])


@bare
def _spread_back(
    maps: FloatArray,
    signs: FloatArray,
    pooled: FloatArray,
    of_pooled: FloatArray,
    shift: FloatArray,
    slope: FloatArray,
    left: FloatArray,
    out: FloatArray,
) -> None:
    """The gradient of `_forward`'s turns and pool. Among equal highest values, it goes to the first."""
    n, down, across, width = maps.shape
    for clip in range(n):
        for row, column in np.ndindex(down, across):
            values, target = maps[clip, row, column], out[clip, row, column]
            for i in range(width):
                target[i] = shift[i] + slope[i] * values[i]
        for row, column in np.ndindex(pooled.shape[1:3]):
            best = pooled[clip, row, column]
            for i in range(width):
                left[i] = of_pooled[clip, row, column, i]
            for y in range(max(2 * row - 1, 0), min(2 * row + 2, down)):
                for x in range(max(2 * column - 1, 0), min(2 * column + 2, across)):
                    values, target = maps[clip, y, x], out[clip, y, x]
                    for i in range(width):
                        taken = left[i] * np.float32(values[i] == best[i])
                        target[i] += taken
                        left[i] -= taken
        for row, column in np.ndindex(down, across):
            target = out[clip, row, column]
            for i in range(width):
                target[i] *= signs[i]
            _butterflies(target, True)
