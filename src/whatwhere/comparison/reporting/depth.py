"""Each layer's score, along the depth of its network."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from whatwhere._utils.errors import InputError
from whatwhere._utils.vocabulary import SHARED
from whatwhere.comparison.reporting.scale import Scale
from whatwhere.comparison.reporting.standings import Standings
from whatwhere.results import style
from whatwhere.results.drawing import chosen
from whatwhere.results.result import Result

MAX_COLUMNS = 7
"""With more areas, each model gets a grid of colours instead of curves."""
_MAX_MODELS = 4
_NAMES_PER_INCH = 9


def deep_models(result: Result, standings: Standings) -> list[str]:
    """List the models with several layers, best first, and of each run only the last snapshot."""
    n_layers = result.tables["scores"].groupby("model")["layer"].nunique()
    # A group of different architectures may share no layer, and then has no rows there.
    deep = [name for name in standings.finished() if n_layers.get(name, 0) > 1]
    return [name for name in deep if standings.role(name) != "baseline"] or deep


def shown_models(result: Result, standings: Standings) -> list[str]:
    return deep_models(result, standings)[:_MAX_MODELS]


def by_depth(
    result: Result, *, areas: Sequence[str] | None = None, models: Sequence[str] | None = None
) -> Figure:
    """Draw a row for each model and a column for each area, with the layers by name."""
    standings = Standings(result)
    areas = chosen("area", areas, standings.areas)
    if models is None:
        models = shown_models(result, standings) or standings.models[:_MAX_MODELS]
    models = chosen("model", models, standings.models)
    layers = _layer_table(result)
    for model in models:
        if not (layers["model"] == model).any():
            raise InputError(f"The members of {model} share no layer, so it has no depth curve.")
    label = style.metric_label(result.record["settings"])
    if len(areas) > MAX_COLUMNS:
        return _as_grids(layers, areas, models, label)

    width = style.PAGE_WIDTH if len(areas) > 1 else 5.0
    max_names = int(_NAMES_PER_INCH * (width - 0.9) / len(areas))
    ticks = {model: _ticks(layers[layers["model"] == model], max_names) for model in models}
    name_heights = [0.05 * max(map(len, names.values())) for names in ticks.values()]
    figure = Figure((width, 0.5 + 1.45 * len(models) + sum(name_heights)), layout="constrained")
    grid = figure.subplots(len(models), len(areas), sharey=True, squeeze=False)
    scale = Scale(result)
    model_labels = style.short_labels(models, longest=26)
    colours = _pathway_colours(layers[layers["model"].isin(models)])
    entries: dict[str, Artist] = {}
    for row, model in zip(grid, models, strict=True):
        for ax, area in zip(row, areas, strict=True):
            in_area = layers[layers["area"] == area]
            twin = in_area[in_area["model"] == standings.twin_of.get(model)]
            entries |= _draw_network(ax, in_area[in_area["model"] == model], twin, colours)
            ax.axhline(0, color="black", linewidth=0.4)
            positions = list(ticks[model])
            ax.set_xticks(positions, list(ticks[model].values()), rotation=90, fontsize=6)
            ax.tick_params(axis="x", length=2, pad=1.5)
            ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        row[0].set_ylabel(model_labels[model], fontweight="bold", fontsize=7)
    for ax, area in zip(grid[0], areas, strict=True):
        ax.set_title(scale.title(area, "\n" if len(areas) > 3 else " "), fontweight="bold")
    figure.supylabel(label)
    if entries:
        style.legend(figure, entries)
    return figure


def _layer_table(result: Result) -> pd.DataFrame:
    """Give each layer's mean over subjects, with its interval if the result has one."""
    if "layers" in result.tables:
        return result.tables["layers"]
    keys = ["model", "area", "pathway", "layer", "depth"]
    means = result.tables["scores"].groupby(keys, sort=False)["score"].mean().reset_index()
    return means.assign(low=np.nan, high=np.nan)


def _ticks(layers: pd.DataFrame, max_names: int) -> dict[int, str]:
    """Name the depths of one model. Parallel layers share a tick, without their pathways' names."""
    names: dict[int, dict[str, None]] = {}
    for row in (
        layers.drop_duplicates("layer").sort_values("depth", kind="stable").to_dict("records")
    ):
        name = row["layer"].removeprefix(f"{row['pathway']}.")
        names.setdefault(row["depth"], {})[name] = None
    joined = {depth: " / ".join(at_depth) for depth, at_depth in names.items()}
    labels = style.short_labels(joined.values(), longest=18)
    step = math.ceil(len(joined) / max_names)
    return {depth: labels[joined[depth]] for depth in list(joined)[::-step]}


def _pathways(layers: pd.DataFrame) -> list[str]:
    return [name for name in layers["pathway"].unique() if name != SHARED] or [SHARED]


def _pathway_colours(layers: pd.DataFrame) -> dict[str, Any]:
    """One legend serves all models, so no two pathways of different names share a colour."""
    names = [name for _, rows in layers.groupby("model", sort=False) for name in _pathways(rows)]
    return style.colours(list(dict.fromkeys(names)))


def _draw_network(
    ax: Axes, layers: pd.DataFrame, twin: pd.DataFrame, colours: Mapping[str, Any]
) -> dict[str, Artist]:
    """Draw each pathway with its band, and give the legend's entries."""
    pathways = _pathways(layers)
    entries: dict[str, Artist] = {}
    for index, pathway in enumerate(pathways):
        along = _along(layers, pathway)
        colour = colours[pathway]
        ax.fill_between(along["depth"], along["low"], along["high"], color=colour, alpha=0.18, lw=0)
        marker = "os^D"[index % 4]
        (line,) = ax.plot(along["depth"], along["score"], color=colour, marker=marker, ms=2.5)
        if len(pathways) > 1:
            entries[pathway] = line
        if len(twin):
            along = _along(twin, pathway)
            (entries["untrained twin"],) = ax.plot(
                along["depth"], along["score"], color=style.GREY, ls=style.DASHES[1], lw=0.9
            )
            ax.fill_between(
                along["depth"], along["low"], along["high"], color=style.GREY, alpha=0.12, lw=0
            )
    return entries


def _along(layers: pd.DataFrame, pathway: str) -> pd.DataFrame:
    return layers[layers["pathway"].isin([SHARED, pathway])].sort_values("depth", kind="stable")


def _as_grids(layers: pd.DataFrame, areas: list[str], models: list[str], label: str) -> Figure:
    """For many areas: a grid of layers by areas for each model, on one scale of colours."""
    layers = layers[layers["model"].isin(models) & layers["area"].isin(areas)]
    grids = []
    for model in models:
        rows = layers[layers["model"] == model]
        grid = rows.pivot(index="layer", columns="area", values="score")
        grids.append(grid.reindex(index=rows["layer"].unique(), columns=areas))
    heights = [0.11 * min(len(grid), 25) for grid in grids]
    figure = Figure((style.PAGE_WIDTH, 1 + sum(heights) + 0.3 * len(models)), layout="constrained")
    axes = figure.subplots(len(models), height_ratios=heights, sharex=True, squeeze=False)[:, 0]
    limits = {"vmin": layers["score"].min(), "vmax": layers["score"].max()}
    titles = style.short_labels(models, longest=80)
    for ax, model, grid in zip(axes, models, grids, strict=True):
        image = ax.imshow(grid, cmap="viridis", aspect="auto", interpolation="none", **limits)
        step = math.ceil(len(grid) / 25)
        names = list(style.short_labels(grid.index[::step], longest=24).values())
        ax.set_yticks(range(0, len(grid), step), names, fontsize=6)
        ax.set_title(titles[model], fontweight="bold", fontsize=7)
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)
    area_labels = list(style.short_labels(areas, longest=16).values())
    axes[-1].set_xticks(range(len(areas)), area_labels, rotation=90, fontsize=6.5)
    figure.colorbar(image, ax=axes, shrink=0.6, aspect=30, pad=0.02, label=label)
    return figure
