"""The figures of a comparison."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from whatwhere._utils.vocabulary import SHARED
from whatwhere.comparison.method import method_of
from whatwhere.comparison.text import is_contiguous
from whatwhere.results import style
from whatwhere.results.result import Result

_AREAS_PER_ROW = 7
_CEILING_STYLE: dict[str, Any] = {"color": "#b5b5b5", "linewidth": 3, "zorder": 0}


def _has_null_level(result: Result) -> bool:
    return bool(
        is_contiguous(result.record["settings"])
        and result.tables["summary"]["null_level"].notna().any()
    )


def by_depth(result: Result) -> Figure:
    """A panel for each area, with every layer's score against its relative depth."""
    summary = result.tables["summary"]
    scores = result.tables["scores"]
    colours = style.colours(list(summary["model"].unique()))
    areas = summary.drop_duplicates("area")
    figure, axes = style.panels(len(areas), sharey=True, extra=0.9)
    entries: dict[str, Artist] = {}
    for ax, area in zip(axes, areas.itertuples(), strict=True):
        for model, model_scores in scores[scores["area"] == area.area].groupby("model", sort=False):
            entries |= _draw_model(ax, str(model), model_scores, colours[str(model)])
        if not np.isnan(area.ceiling):
            entries["noise ceiling"] = ax.axhline(area.ceiling, **_CEILING_STYLE)
        if _has_null_level(result):
            for row in summary[summary["area"] == area.area].itertuples():
                ax.plot(-0.06, row.null_level, ">", color=colours[row.model], clip_on=False)
            (entries["level of the shift null"],) = ax.plot([], [], ">", color=style.GREY)
        ax.axhline(0, color="black", linewidth=0.4)
        ax.set(
            title=style.area_title(area.area, area.stream), xlim=(-0.06, 1.04), xticks=[0, 0.5, 1]
        )
    figure.supxlabel("Depth, from the first layer read to the last")
    figure.supylabel(style.METRIC_LABELS[summary["metric"].iloc[0]])
    style.legend(figure, entries)
    return figure


def _draw_model(ax: Axes, model: str, scores: pd.DataFrame, colour: Any) -> dict[str, Artist]:
    layers = scores.groupby(["pathway", "depth"], sort=False)["score"].mean().reset_index()
    if len(layers) == 1:
        return {model: ax.axhline(layers["score"].iloc[0], color=colour, linewidth=0.9)}
    pathways = [name for name in layers["pathway"].unique() if name != SHARED] or [SHARED]
    entries: dict[str, Artist] = {}
    for index, pathway in enumerate(pathways):
        along = layers[layers["pathway"].isin([SHARED, pathway])]
        x = (along["depth"] - 1) / max(along["depth"].max() - 1, 1)
        (line,) = ax.plot(
            x,
            along["score"],
            color=colour,
            linestyle=style.DASHES[index % 4],
            marker="o",
            markersize=1.8,
        )
        entries[f"{model} {pathway}" if len(pathways) > 1 else model] = line
    return entries


def side_by_side(result: Result) -> Figure:
    """Held-out scores with their intervals, and a dot for each subject."""
    summary = result.tables["summary"]
    method = method_of(result)
    normalized = method.plots_normalized and bool(summary["ceiling"].notna().all())
    areas = summary["area"].unique()
    rows = [areas[start : start + _AREAS_PER_ROW] for start in range(0, len(areas), _AREAS_PER_ROW)]
    width = min(style.PAGE_WIDTH, 3.5 + 0.25 * len(summary))
    figure = Figure((width, 0.9 + 1.9 * len(rows)), layout="constrained")
    entries: dict[str, Artist] = {}
    for ax, names in zip(
        figure.subplots(len(rows), sharey=True, squeeze=False)[:, 0], rows, strict=True
    ):
        entries |= _draw_bars(ax, result, summary[summary["area"].isin(names)], normalized)
        ax.set_xlim(-0.5, len(rows[0]) - 0.5)
    metric = style.METRIC_LABELS[summary["metric"].iloc[0]]
    if normalized:
        figure.supylabel(f"Noise-corrected {metric}")
    elif method.held_out:
        figure.supylabel(f"Held-out {metric}")
    else:
        figure.supylabel(f"Best layer {metric}")
    style.legend(figure, {name: entries[name] for name in (*summary["model"].unique(), *entries)})
    return figure


def _draw_bars(
    ax: Axes, result: Result, summary: pd.DataFrame, normalized: bool
) -> dict[str, Artist]:
    models = list(summary["model"].unique())
    areas = summary.drop_duplicates("area")
    colours = style.colours(models)
    width = 0.8 / len(models)
    column = "normalized" if normalized else "score"
    place = {area: index for index, area in enumerate(areas["area"])}
    subjects = result.tables["subjects"]
    subjects = subjects.assign(
        jitter=(pd.factorize(subjects["subject"])[0] + 0.5) / subjects["subject"].nunique() - 0.5
    )
    entries: dict[str, Artist] = {}
    for index, model in enumerate(models):
        rows = summary[summary["model"] == model]
        dots = subjects[(subjects["model"] == model) & subjects["area"].isin(place)]
        offset = (index + 0.5) * width - 0.4
        scale = rows["ceiling"] if normalized else 1.0
        x = rows["area"].map(place) + offset
        entries[model] = ax.bar(x, rows[column], width * 0.9, color=colours[model], alpha=0.8)[0]
        ax.vlines(x, rows["low"] / scale, rows["high"] / scale, color="black", linewidth=0.8)
        if subjects["subject"].nunique() > 1:
            beside = dots["area"].map(place) + offset + 0.7 * width * dots["jitter"]
            (entries["a subject"],) = ax.plot(
                beside, dots[column], "o", ms=2, mfc="white", mec="black", mew=0.4
            )
        if _has_null_level(result):
            entries["level of the shift null"] = ax.hlines(
                rows["null_level"] / scale,
                x - width / 2,
                x + width / 2,
                color="black",
                linestyle=":",
            )
    if areas["ceiling"].notna().any():
        level = np.ones(len(areas)) if normalized else areas["ceiling"]
        middle = np.arange(len(areas))
        entries["noise ceiling"] = ax.hlines(level, middle - 0.42, middle + 0.42, **_CEILING_STYLE)
    ax.axhline(0, color="black", linewidth=0.4)
    ax.set_xticks(
        range(len(areas)), [style.area_title(row.area, row.stream) for row in areas.itertuples()]
    )
    return entries


def matrices(result: Result) -> Figure:
    """The stored similarity matrices, each as percentiles of its entries."""
    models = list(result.record["models"])
    shown = {name: array for name, array in result.arrays.items() if name.startswith("matrix/")}
    figure, axes = style.panels(len(shown), height=1.65, extra=0.1)
    for ax, (name, matrix) in zip(axes, shown.items(), strict=True):
        _, owner, label = name.split("/", 2)
        values = np.where(np.eye(len(matrix), dtype=bool), np.nan, matrix)
        percentile = 100 * pd.Series(values.ravel()).rank(pct=True).to_numpy().reshape(values.shape)
        image = ax.imshow(percentile, cmap="viridis", vmin=0, vmax=100, interpolation="none")
        title = (
            label
            if owner == "brain"
            else f"{models[int(owner.removeprefix('model')) - 1]}\n{label}"
        )
        ax.set_title(title, fontsize=7)
        ax.set_axis_off()
    figure.colorbar(image, ax=axes, shrink=0.6, aspect=25, label="Similarity (percentile)")
    return figure
