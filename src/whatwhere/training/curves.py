"""The curves of a training run."""

from pathlib import Path

import matplotlib.style
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from whatwhere._storage.atomic import atomic_path
from whatwhere.results import style

_STEP_CHANCE = 1 / 3


def write_curves(metrics: pd.DataFrame, folder: Path) -> None:
    """Draw each measure against the step, in training and held out, as curves.png and .pdf."""
    names = [column.removeprefix("val_") for column in metrics if column.startswith("val_")]
    colours = style.colours(["training", "held out"])
    with matplotlib.style.context(["default", style.RC]):
        figure, axes = style.panels(len(names))
        legend: dict[str, Artist] = {}
        for ax, name in zip(axes, names, strict=True):
            for label, column in (("training", name), ("held out", f"val_{name}")):
                if column in metrics:
                    lines = ax.plot(
                        metrics["step"], metrics[column], color=colours[label], marker="."
                    )
                    legend[label] = lines[0]
            if name == "loss" and (metrics["val_loss"] > 0).all():
                _use_log_scale(ax, metrics["val_loss"])
            if name == "step_accuracy":
                legend["chance"] = ax.axhline(_STEP_CHANCE, color=style.GREY, linestyle=":")
            ax.set(title=name.replace("_", " "), xlabel="Step")
        style.legend(figure, legend)
        for kind in ("png", "pdf"):
            with atomic_path(folder / f"curves.{kind}") as part:
                figure.savefig(part, format=kind, dpi=200)


def _use_log_scale(ax: Axes, values: pd.Series) -> None:
    ax.set_yscale("log")
    ax.yaxis.set_major_formatter("{x:g}")
    # Within one power of ten there may be no major tick to read.
    is_narrow = values.max() < 10 * values.min()
    ax.yaxis.set_minor_formatter("{x:g}" if is_narrow else "")
