"""The look of every figure: sized for a journal page, with text that stays editable."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

PAGE_WIDTH = 7.1
"""Inches: two columns of most journals."""
GREY = "#6b6b6b"
RC: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "figure.labelsize": 8,
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "whatwhere",
}
DASHES = ["-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (4, 1.2, 1, 1.2))]
METRIC_LABELS = {
    "tau-b": "Kendall's τ-b",
    "tau-a": "Kendall's τ-a",
    "spearman": "Spearman's \N{GREEK SMALL LETTER RHO}",
    "r2": "R²",
}
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]


def colours(names: Sequence[str]) -> dict[str, Any]:
    """A colour for each name: Okabe and Ito's while they last, else an even spread of hues."""
    if len(names) <= len(_COLOURS):
        return dict(zip(names, _COLOURS, strict=False))
    spread = colormaps["turbo"](np.linspace(0.05, 0.95, len(names)))
    return dict(zip(names, spread, strict=True))


def panels(
    n: int, *, per_row: int = 5, height: float = 1.8, extra: float = 0.6, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    """A figure of `n` panels in rows of equal length.

    A row is `height` inches high, and `extra` inches are added for a legend.
    """
    n_rows = math.ceil(n / per_row)
    n_columns = math.ceil(n / n_rows)
    width = PAGE_WIDTH if n > 1 else PAGE_WIDTH * 0.7
    figure = Figure((width, n_rows * height + extra), layout="constrained")
    axes = list(figure.subplots(n_rows, n_columns, sharey=sharey, squeeze=False).flat)
    for spare in axes[n:]:
        spare.remove()
    return figure, axes[:n]


def legend(figure: Figure, entries: dict[str, Artist]) -> None:
    """Put a legend above the panels, in as many columns as fit. `entries` are by label."""
    characters_per_line = figure.get_figwidth() * 15
    # A column also holds the marker and a gap, which are about seven characters wide.
    characters_per_column = max(map(len, entries)) + 7
    n_fitting = int(characters_per_line // characters_per_column)
    n_columns = max(1, min(len(entries), n_fitting))
    figure.legend(
        list(entries.values()), list(entries), loc="outside upper center", ncols=n_columns
    )


def area_title(area: str, stream: str) -> str:
    """An area's name, with its stream beneath where that says more."""
    return f"{area}\n({stream})" if stream and stream != area else area
