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
from whatwhere._kernels.vectors import LANES, ROWS, larger, load, loader, products, store
from whatwhere._utils.arrays import FloatArray, IntArray, aligned
from whatwhere._utils.parallel import one_blas_thread

N_FRAMES = 5
_SIDE = 7
_DEPTH = 16
"""The values of a pixel: three colours in each frame, and a zero."""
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
    if clips.ndim != 5 or weight.dtype != clips.dtype:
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
    pooled, mean, square = _StemPool.apply(pixels, by_column, moments, *_matrices(weight))
    mean = _over_frames(mean)
    square = _over_frames(square)
    turns = pooled.unflatten(3, (4, N_FRAMES, -1))
    if torch.is_grad_enabled():
        maps = turns.movedim(4, 1).flatten(4).movedim(-1, 1)
    else:
        maps = turns.permute(0, 3, 5, 4, 1, 2).contiguous().flatten(1, 2)
    return maps, mean.float(), (square - mean**2).float()


def _over_frames(moments: Tensor) -> Tensor:
    """From one value for each (turn, frame, filter) to the mean for each (turn, filter)."""
    return moments.view(4, N_FRAMES, -1).mean(dim=1).flatten()


def _matrices(weight: Tensor) -> list[Tensor]:
    """From the parts of a transformed window to those of the output, (frame, filter) in each."""
    reach = N_FRAMES // 2
    padded = functional.pad(weight, (0, 0, 0, 0, reach, reach))
    shifted = torch.stack([padded[:, :, 2 * reach - t :][:, :, :N_FRAMES] for t in range(N_FRAMES)])
    taps = functional.pad(shifted.permute(4, 5, 3, 2, 0, 1).flatten(4).flatten(2, 3), (0, 0, 0, 1))
    w0, w1, w2, w3 = taps[_ORBITS[..., 0].T, _ORBITS[..., 1].T].flatten(1, 2)
    cosine = (w0 - w2) / 2
    sine = (w1 - w3) / 2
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


class _StemPool(torch.autograd.Function):
    """Columns are (turn, frame, filter). Gives the pool, and each column's mean and mean square."""

    @staticmethod
    def forward(
        context: Any, pixels: Tensor, signs: Tensor, moments: bool, *matrices: Tensor
    ) -> tuple[Tensor, ...]:
        n = len(pixels)
        width = len(signs)
        keep = any(context.needs_input_grad)
        down, across = ((side - _SIDE) // 2 + 1 for side in pixels.shape[1:3])
        small = ((down + 1) // 2, (across + 1) // 2)
        maps = pixels.new_empty(n * keep, down, across, width)
        pooled = pixels.new_empty(n, *small, width)
        panels = _panels(matrices)

        def fill(clips: slice) -> FloatArray:
            sums = np.zeros((2 * moments, width))
            windows = aligned(across * _EDGES[-1]).reshape(across, -1)
            rows = maps.numpy()[clips] if keep else np.empty((1, 3, across, width), np.float32)
            _forward(
                pixels.numpy()[clips],
                pooled.numpy()[clips],
                panels,
                signs.numpy(),
                windows,
                rows,
                sums,
            )
            return sums if moments else np.zeros((2, width))

        mean, square = torch.from_numpy(sum(team_spans(fill, n)) / (n * down * across))
        context.save_for_backward(pixels, signs, maps, pooled)
        return pooled, mean.clone(), square.clone()

    @staticmethod
    def backward(
        context: Any, pooled_gradient: Tensor, mean_gradient: Tensor, square_gradient: Tensor
    ) -> Any:
        pixels, signs, maps, pooled = (saved.detach().numpy() for saved in context.saved_tensors)
        width = len(signs)
        sparse = pooled_gradient.contiguous().numpy()
        count = maps.size // width
        shift = (mean_gradient / count).float().numpy()
        slope = (2 * square_gradient / count).float().numpy()

        def gather(clips: slice) -> list[FloatArray]:
            totals: list[Any] = [0, 0, 0]
            left = np.empty(width, np.float32)
            size = max(1, _ROWS_AT_ONCE // math.prod(maps.shape[1:3]))
            windows = np.empty((size, *maps.shape[1:3], _EDGES[-1]), np.float32)
            for start in range(clips.start, clips.stop, size):
                batch = slice(start, min(start + size, clips.stop))
                out = np.empty_like(maps[batch])
                _spread_back(
                    maps[batch], signs, pooled[batch], sparse[batch], shift, slope, left, out
                )
                for clip, row in np.ndindex(out.shape[:2]):
                    _transform(pixels[start + clip], row, windows[clip, row])
                parts = np.split(windows[: len(out)].reshape(-1, _EDGES[-1]), _EDGES[1:-1], axis=1)
                parts_gradient = np.split(out.reshape(-1, width), [width // 4, width // 2], axis=1)
                for index in range(3):
                    totals[index] += parts[index].T @ parts_gradient[index]
            return totals

        with one_blas_thread():
            shares = team_spans(gather, len(maps))
        matrices_gradient = [torch.from_numpy(sum(parts)) for parts in zip(*shares, strict=True)]
        return None, None, None, *matrices_gradient


@inlined
def _to_turns(even: Any, odd: Any, real: Any, imaginary: Any) -> Any:
    plus = even + odd
    minus = even - odd
    return plus + real, minus + imaginary, plus - real, minus - imaginary


@inlined
def _to_parts(a: Any, b: Any, c: Any, d: Any) -> Any:
    """The transpose of `_to_turns`."""
    first = a + c
    second = b + d
    return first + second, first - second, a - c, b - d


@inlined
def _on_orbit(image: FloatArray, corner: int, orbit: int, turn: int) -> Any:
    down = _ORBITS[orbit, turn, 0]
    across = _ORBITS[orbit, turn, 1]
    return _pixel(image, corner + (down * image.shape[1] + across) * _DEPTH)


@bare
def _transform(image: FloatArray, row: int, out: FloatArray) -> None:
    """The windows of one row of the output."""
    for column in range(len(out)):
        corner = 2 * (row * image.shape[1] + column) * _DEPTH
        start = column * _EDGES[-1]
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
    """The four-point transform, in place: from the parts to the turns, or back if `transposed`."""
    n = len(values) // 4
    a = values
    b = values[n:]
    c = values[2 * n :]
    d = values[3 * n :]
    for i in range(n):
        four = a[i], b[i], c[i], d[i]
        a[i], b[i], c[i], d[i] = _to_parts(*four) if transposed else _to_turns(*four)


@inlined
def _pool_row(maps: FloatArray, last: int, out: FloatArray) -> None:
    """One row of the 3 x 3 max pool, whose lowest input is the row `last` of `maps`."""
    n_rows, across, width = maps.shape
    top = max(last // 2 * 2 - 1, 0) % n_rows
    middle = last // 2 * 2 % n_rows
    bottom = last % n_rows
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
    (weights, terms, firsts) = panels
    (n_kept, n_rows, across, width) = maps.shape
    down = (pixels.shape[1] - _SIDE) // 2 + 1
    for number in range(len(pixels) * down):
        clip, row = divmod(number, down)
        clip_maps = maps[clip % n_kept]
        line = clip_maps[row % n_rows]
        _transform(pixels[clip], row, windows)
        for panel in range(len(firsts) - 1):
            start = min(panel * LANES, width - LANES)
            used = terms[firsts[panel] : firsts[panel + 1]]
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
            _pool_row(clip_maps, row, pooled[clip, row // 2])


@bare
def _spread_back(
    maps: FloatArray,
    signs: FloatArray,
    pooled: FloatArray,
    pooled_gradient: FloatArray,
    shift: FloatArray,
    slope: FloatArray,
    left: FloatArray,
    out: FloatArray,
) -> None:
    """The gradient of `_forward`'s turns and pool. Among equal highest values, it goes to the first."""
    n, down, across, width = maps.shape
    for clip in range(n):
        for row, column in np.ndindex(down, across):
            values = maps[clip, row, column]
            target = out[clip, row, column]
            for i in range(width):
                target[i] = shift[i] + slope[i] * values[i]
        for row, column in np.ndindex(pooled.shape[1:3]):
            best = pooled[clip, row, column]
            for i in range(width):
                left[i] = pooled_gradient[clip, row, column, i]
            for y in range(max(2 * row - 1, 0), min(2 * row + 2, down)):
                for x in range(max(2 * column - 1, 0), min(2 * column + 2, across)):
                    values = maps[clip, y, x]
                    target = out[clip, y, x]
                    for i in range(width):
                        taken = left[i] * np.float32(values[i] == best[i])
                        target[i] += taken
                        left[i] -= taken
        for row, column in np.ndindex(down, across):
            target = out[clip, row, column]
            for i in range(width):
                target[i] *= signs[i]
            _butterflies(target, True)
