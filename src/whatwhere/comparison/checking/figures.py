"""The figures of `check`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from whatwhere.results import style
from whatwhere.results.drawing import chosen
from whatwhere.results.result import Result

MAX_SUBJECTS = 12
_MAX_AREAS_IN_LEGEND = 16


def trial_order(result: Result) -> Figure:
    """Draw each subject's stimuli against onset, or against the trial's number."""
    subjects = list(result.tables["trials"].groupby("subject", sort=False))[:MAX_SUBJECTS]
    figure, axes = style.panels(len(subjects), per_row=3, height=1.9, extra=0.2, sharey=True)
    titles = style.short_labels(str(name) for name, _ in subjects)
    for ax, (name, trials) in zip(axes, subjects, strict=True):
        has_onsets = trials["onset"].notna().all()
        x = trials["onset" if has_onsets else "trial"]
        size = np.clip(60 / np.sqrt(len(trials)), 0.6, 3)
        ax.plot(x, trials["number"], "o", ms=size, mew=0, color=style.BLUE, rasterized=True)
        ax.set_title(titles[str(name)], fontweight="bold")
        ax.set_xlabel("Onset (s)" if has_onsets else "Trial")
        ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    figure.supylabel("Stimulus, in order of name")
    return figure


def reliability(result: Result, *, areas: Sequence[str] | None = None) -> Figure:
    """Draw a row for each area, with a dot for each subject."""
    table = result.tables["table"]
    areas = chosen("area", areas, list(table["area"].unique()))
    table = table[table["area"].isin(areas)]
    figure = Figure((5.0, 0.9 + 0.2 * len(areas)), layout="constrained")
    ax = figure.subplots()
    subject = pd.factorize(table["subject"])[0]
    jitter = 0.5 * ((subject + 0.5) / (subject.max() + 1) - 0.5)
    y = table["area"].map(areas.index) + jitter
    marks = {
        "reliability": ("a subject, between halves of its repeats", "o", style.BLUE),
        "agreement": ("a subject, against the others", "s", style.VERMILION),
    }
    entries: dict[str, Artist] = {}
    for column, (label, marker, colour) in marks.items():
        if column in table and table[column].notna().any():
            (entries[label],) = ax.plot(table[column], y, marker, color=colour, ms=4, mew=0)
    ax.axvline(0, color="black", linewidth=0.5)
    ax.set_yticks(range(len(areas)), list(style.short_labels(areas).values()))
    ax.set(ylim=(len(areas) - 0.5, -0.5), xlabel=style.METRIC_LABELS["tau-b"])
    # On a scale of its own, a reliability near zero would look large.
    ax.set_xlim(right=max(ax.get_xlim()[1], 0.3))
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    if entries:
        style.legend(figure, entries)
    return figure


def time_course(result: Result, *, areas: Sequence[str] | None = None) -> Figure:
    """Draw a row for each subject: each area's mean response and reliability, with the window."""
    table = result.tables["time_course"]
    areas = chosen("area", areas, list(table["area"].unique()))
    table = table[table["area"].isin(areas)]
    subjects = list(table.groupby("subject", sort=False))
    measures = {"response": "Mean response"}
    if table["reliability"].notna().any():
        measures["reliability"] = "Reliability (r)"
    figure = Figure((style.PAGE_WIDTH, 0.6 + 1.5 * len(subjects)), layout="constrained")
    grid = figure.subplots(len(subjects), len(measures), squeeze=False)
    colours = style.colours(areas)
    labels = style.short_labels(areas)
    titles = style.short_labels(str(name) for name, _ in subjects)
    entries: dict[str, Artist] = {}
    for row, (subject, rows) in zip(grid, subjects, strict=True):
        window = rows[["window_start", "window_stop"]].iloc[0]
        for ax, (column, label) in zip(row, measures.items(), strict=True):
            entries["response window"] = ax.axvspan(*window, color=style.PALE_GREY, linewidth=0)
            ax.axvline(0, color="black", linewidth=0.5)
            for area, course in rows.groupby("area", sort=False):
                (line,) = ax.plot(course["time"], course[column], color=colours[str(area)])
                if len(areas) <= _MAX_AREAS_IN_LEGEND:
                    entries[labels[str(area)]] = line
            ax.set_title(titles[str(subject)], fontweight="bold")
            ax.set_ylabel(label)
    figure.supxlabel("Time after onset (s)")
    style.legend(figure, entries)
    return figure
