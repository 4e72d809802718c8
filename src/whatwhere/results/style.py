"""The look of every figure: sized for a journal page, with text that stays editable."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

PAGE_WIDTH = 7.1
"""Inches: two columns of most journals."""
PHONE_WIDTH = 3.6
GREY = "#6b6b6b"
PALE_GREY = "#e2e2e2"
BLUE = "#0072B2"
PALE_BLUE = "#74b0d6"
VERMILION = "#D55E00"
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
    "legend.handlelength": 1.7,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.4,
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
    "pearson": "Pearson's r",
    "cka": "CKA",
}
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = [BLUE, VERMILION, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_LONGEST_LABEL = 34


def metric_label(settings: Mapping[str, Any]) -> str:
    """The name of a result's metric. A scorer gives its own as the setting `metric_label`."""
    metric = settings["metric"]
    return settings.get("metric_label") or METRIC_LABELS.get(metric, metric)


def short_labels(names: Iterable[str], longest: int = _LONGEST_LABEL) -> dict[str, str]:
    """A label for each name, with the middle of a long one left out. Different names stay apart."""
    labels: dict[str, str] = {}
    for name in names:
        label = name
        if len(name) > longest:
            n_before = longest // 3
            label = f"{name[:n_before]}…{name[n_before + 1 - longest :]}"
        labels[name] = label
    if len(set(labels.values())) < len(labels):
        return short_labels(labels, longest + 8)
    return labels


def colours(names: Sequence[str]) -> dict[str, Any]:
    """A colour for each name: Okabe and Ito's while they last, else from dark to light."""
    if len(names) <= len(_COLOURS):
        return dict(zip(names, _COLOURS, strict=False))
    spread = colormaps["viridis"](np.linspace(0, 0.92, len(names)))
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
    characters_per_line = figure.get_figwidth() * 17
    lengths = np.array([len(label) for label in entries])
    for n_rows in range(1, len(entries) + 1):
        n_columns = math.ceil(len(entries) / n_rows)
        # A column also holds the marker and a gap, which are about seven characters wide.
        widths = [column.max() + 7 for column in np.array_split(lengths, n_columns)]
        if sum(widths) <= characters_per_line:
            break
    figure.legend(
        list(entries.values()), list(entries), loc="outside upper center", ncols=n_columns
    )


def area_title(area: str, stream: str) -> str:
    """An area's name, with its stream beneath where that says more."""
    return f"{area}\n({stream})" if stream and stream != area else area
