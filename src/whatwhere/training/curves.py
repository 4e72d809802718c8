"""The curves of a training run."""

from pathlib import Path

import matplotlib.style
import pandas as pd
from matplotlib.artist import Artist

from whatwhere._storage.atomic import atomic_path
from whatwhere.results import style


def write_curves(metrics: pd.DataFrame, folder: Path) -> None:
    names = [column.removeprefix("val_") for column in metrics if column.startswith("val_")]
    colours = style.colours(["training", "held out"])
    with matplotlib.style.context(["default", style.RC]):
        figure, axes = style.panels(len(names))
        entries: dict[str, Artist] = {}
        for ax, name in zip(axes, names, strict=True):
            for label, column in (("training", name), ("held out", f"val_{name}")):
                if column in metrics:
                    (entries[label],) = ax.plot(
                        metrics["step"], metrics[column], color=colours[label], marker="."
                    )
            if name == "loss" and (metrics["val_loss"] > 0).all():
                ax.set_yscale("log")
                ax.yaxis.set_major_formatter("{x:g}")
                ax.yaxis.set_minor_formatter(
                    "{x:g}" if metrics["val_loss"].max() < 10 * metrics["val_loss"].min() else ""
                )
            if name == "step_accuracy":
                entries["chance"] = ax.axhline(1 / 3, color=style.GREY, linestyle=":")
            ax.set(title=name.replace("_", " "), xlabel="Step")
        style.legend(figure, entries)
        for kind in ("png", "pdf"):
            with atomic_path(folder / f"curves.{kind}") as part:
                figure.savefig(part, format=kind, dpi=200)
