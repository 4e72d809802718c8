"""Counting spikes in windows, in one pass and in whatever order the spikes are stored.

The windows' edges cut time into stretches. An even grid over the edges tells in a step or two which
stretch a spike falls in, and a window's count is the sum over its stretches.
"""

from typing import NamedTuple

import numpy as np

from whatwhere._kernels.compilation import bare, inlined
from whatwhere._utils.arrays import FloatArray, IntArray

_CELLS_PER_EDGE = 4
_SPIKES_AT_ONCE = 1024


class Windows(NamedTuple):
    """Stretch k holds the times from edge k - 1 up to, but not including, edge k."""

    edges: FloatArray
    """(n_edges + 1,) rising, and then NaN, which no time reaches."""
    cells_per_second: float
    first_stretch: IntArray
    """(n_cells + 1,) the earliest stretch that reaches into each cell of the grid."""
    start_edge: IntArray
    """(n_windows,)"""
    stop_edge: IntArray
    """(n_windows,)"""
    seconds: FloatArray
    """(n_windows,)"""


def make_windows(starts: FloatArray, seconds: FloatArray) -> Windows:
    """From (n_windows,) starts and positive lengths. Windows may overlap."""
    edges, edge_numbers = np.unique(np.append(starts, starts + seconds), return_inverse=True)
    start_edge, stop_edge = edge_numbers.astype(np.uint32).reshape(2, -1)
    n_cells = _CELLS_PER_EDGE * len(edges)
    cells_per_second = (n_cells - 2) / max(edges[-1] - edges[0], 1e-9)
    # By the very arithmetic that places a spike, so that rounding cannot part the two.
    cell_of_edge = ((edges - edges[0]) * cells_per_second).astype(np.int64)
    first_stretch = np.searchsorted(cell_of_edge, np.arange(n_cells + 1)).astype(np.uint32)
    edges = np.append(edges, np.nan)
    return Windows(edges, cells_per_second, first_stretch, start_edge, stop_edge, seconds)


@inlined
def _bisect(edges: FloatArray, time: float, low: int, high: int) -> np.uint64:
    """The stretch of a time, known to be from `low` to `high`."""
    while low < high:
        middle = (low + high) // 2
        if edges[middle] <= time:
            low = middle + 1
        else:
            high = middle
    return np.uint64(low)


@inlined
def _find_stretches(times: FloatArray, windows: Windows, found: IntArray) -> None:
    """In two plain loops, which are twice as quick as one that does both."""
    edges = windows.edges
    first_edge = edges[0]
    last_cell = len(windows.first_stretch) - 2.0
    for spike in range(len(times)):
        cell = (times[spike] - first_edge) * windows.cells_per_second
        # This also puts NaN, which some files pad with, before every window.
        cell = cell if cell > 0 else 0.0
        found[spike] = np.int32(cell if cell < last_cell else last_cell)
    for spike in range(len(times)):
        time = times[spike]
        number = found[spike]
        stretch = np.uint64(windows.first_stretch[number])
        # A step without a branch settles nearly all spikes.
        stretch += np.uint64(edges[stretch] <= time)
        if edges[stretch] <= time:
            latest = np.int64(windows.first_stretch[number + 1])
            stretch = _bisect(edges, time, np.int64(stretch), latest)
        found[spike] = stretch


@bare
def _fill_rates(
    times: FloatArray,
    ranges: IntArray,
    windows: Windows,
    rates: FloatArray,
    counts: IntArray,
    found: IntArray,
) -> None:
    for unit in range(len(ranges)):
        for stretch in range(len(counts)):
            counts[stretch] = 0
        stop = ranges[unit, 1]
        for first in range(ranges[unit, 0], stop, len(found)):
            n_spikes = min(len(found), stop - first)
            _find_stretches(times[first : first + n_spikes], windows, found)
            for spike in range(n_spikes):
                counts[found[spike]] += 1
        total = 0
        for stretch in range(len(counts)):
            total += counts[stretch]
            counts[stretch] = total
        for window in range(len(windows.seconds)):
            count = counts[windows.stop_edge[window]] - counts[windows.start_edge[window]]
            rates[unit, window] = count / windows.seconds[window]


def spike_rates(times: FloatArray, ranges: IntArray, windows: Windows, rates: FloatArray) -> None:
    """Fill `rates` (n_units, n_windows), in spikes a second.

    `ranges` (n_units, 2) bounds each unit's spikes in `times`.
    """
    counts = np.empty(len(windows.edges), np.int32)
    # Unsigned indices spare the check for negative ones.
    found = np.empty(_SPIKES_AT_ONCE, np.uint32)
    _fill_rates(times, ranges, windows, rates, counts, found)
