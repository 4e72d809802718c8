"""The report on a time course."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from whatwhere._utils import references
from whatwhere.comparison.scan import text
from whatwhere.results import style
from whatwhere.results.drawing import chosen
from whatwhere.results.parts import ALPHA, Methods, Section, few_in_words, p_value
from whatwhere.results.result import Result

_MOST_BANDS = 4
"""With more models than this, intervals would hide the curves."""
_MARK_SPACING = 0.03
"""Between the models' marks of significance, as a share of a panel's height."""
_MOST_MARK_ROWS = 8


def finding(result: Result) -> str:
    """Name the highest score and its time. When an effect starts is not said: no test shows it."""
    table = result.tables["timecourse"].dropna(subset="score")
    settings = result.record["settings"]
    tested = table["p_corrected"].notna().any()
    candidates = table[table["p_corrected"] <= ALPHA] if tested else table
    if candidates.empty:
        return "No model scores above chance in any window, after correcting over time."
    best = candidates.iloc[candidates["score"].argmax()]
    peak = f"{best['model']} scores highest in {best['area']} at {best['time']:g} s"
    score = f"{style.metric_label(settings)} {best['score']:.2f}"
    if tested:
        return f"{peak} ({score}, corrected {p_value(best['p_corrected'])})."
    return f"{peak} ({score}), {text.why_untested(settings)}."


def cautions(result: Result) -> list[str]:
    table = result.tables["timecourse"]
    early = table[(table["stop"] <= 0) & (table["p_corrected"] <= ALPHA)]
    if early.empty:
        return []
    return [
        f"Scores are above chance before onset in {few_in_words(early['area'].unique())}. That may "
        "be a false positive, but check the onsets, filters that smear in time, and whether the "
        "previous stimulus or a cue foretells the next."
    ]


def sections(result: Result) -> Iterator[Section]:
    settings = result.record["settings"]
    table = result.tables["timecourse"]
    caption = f"Each point is the middle of a window of {settings['width']:g} s."
    if table["low"].notna().any():
        caption += (
            f" Bands, drawn for up to {_MOST_BANDS} models, are 95% intervals of single windows."
        )
    if settings["null_draws"]:
        caption += (
            f" Bars mark windows above chance (p ≤ {ALPHA}, corrected over time for each model and "
            "area). The first of them is no estimate of when an effect starts."
        )
    yield Section("Score against time", caption, ("timecourse", partial(draw_curves, result)))
    yield Section(
        "Peaks",
        "Each curve's highest window, in seconds after onset. Being the highest of many, its score "
        "is too high on average. timecourse.csv has every window.",
        table=result.tables["summary"],
    )


def methods(result: Result) -> Methods:
    settings = result.record["settings"]
    table = result.tables["timecourse"]
    first, last = settings["span"]
    sentences = [
        f"Responses were averaged in windows of {settings['width']:g} s, one every "
        f"{settings['step']:g} s from {first:g} to {last:g} s after onset, and each window was "
        "scored by representational similarity analysis (Kriegeskorte et al., 2008).",
        *text.rsa_sentences(result),
    ]
    cited = []
    if not settings["fixed_design"]:
        sentences.append(f"For each subject, area and window, {text.held_out_clause(settings)}.")
    elif settings["has_choice"]:
        sentences.append(
            "In each window, a subject's layer was chosen on the other subjects; where there were "
            f"none, {text.held_out_clause(settings)}."
        )
    if table["low"].notna().any():
        if settings["fixed_design"]:
            sentences.append("The stimuli were taken as fixed, and intervals are over subjects.")
        else:
            subjects = " and subjects" if table["n_subjects"].max() > 2 else ""
            sentences.append(
                f"Intervals are for single windows, and generalise over stimuli{subjects}; the "
                "variance over stimuli came from disjoint half-samples of them."
            )
    sentences.append(text.null_sentence(settings, "window", "each model and area"))
    if settings["null_draws"]:
        sentences.append(
            "The earliest significant window depends on the test's power, and was not taken as an "
            "effect's onset (compare Sassenhagen and Draschkow, 2019)."
        )
        cited.append(references.SASSENHAGEN)
    return text.paragraphs(result, sentences, cited)


def draw_curves(
    result: Result, areas: Sequence[str] | None = None, models: Sequence[str] | None = None
) -> Figure:
    """A panel for each area, with a curve for each model."""
    table = result.tables["timecourse"]
    settings = result.record["settings"]
    colours = style.colours(list(table["model"].unique()))
    areas = chosen("area", areas, list(table["area"].unique()))
    models = chosen("model", models, list(colours))
    figure, axes = style.panels(len(areas), per_row=3, height=2.1, sharey=True)
    n_mark_rows = min(len(models), _MOST_MARK_ROWS) if settings["null_draws"] else 0
    for ax, area in zip(axes, areas, strict=True):
        ax.axhline(0, color=style.GREY, linewidth=0.5)
        if settings["span"][0] < 0 < settings["span"][1]:
            ax.axvline(0, color=style.GREY, linewidth=0.5)
        for number, model in enumerate(models):
            rows = table[(table["area"] == area) & (table["model"] == model)]
            _draw_curve(ax, rows, colours[model], with_band=len(models) <= _MOST_BANDS)
            height = _MARK_SPACING * n_mark_rows * (len(models) - number) / len(models)
            _mark_windows(ax, rows, colours[model], height, settings["step"])
        ax.set_xlim(settings["span"])
        ax.set_title(style.area_title(area, result.record["dataset"]["streams"].get(area, "")))
    lowest, highest = axes[0].get_ylim()
    room = _MARK_SPACING * n_mark_rows
    axes[0].set_ylim(lowest - (highest - lowest) * room / (1 - room), highest)
    figure.supxlabel("Time after onset (s)")
    figure.supylabel(style.metric_label(settings))
    labels = style.short_labels(models)
    style.legend(figure, {labels[model]: Line2D([], [], color=colours[model]) for model in models})
    return figure


def _draw_curve(ax: Axes, rows: pd.DataFrame, colour: object, *, with_band: bool) -> None:
    # A window between two empty ones would not show as a line.
    has_score = rows["score"].notna().to_numpy()
    is_alone = has_score & ~np.append(has_score[1:], False) & ~np.append(False, has_score[:-1])
    ax.plot(rows["time"], rows["score"], color=colour, marker="o", markevery=is_alone.tolist())
    if with_band:
        ax.fill_between(
            rows["time"], rows["low"], rows["high"], color=colour, alpha=0.18, linewidth=0
        )


def _mark_windows(ax: Axes, rows: pd.DataFrame, colour: object, height: float, step: float) -> None:
    times = rows.loc[rows["p_corrected"] <= ALPHA, "time"].to_numpy()
    for time in times:
        ax.axvspan(
            time - step / 2,
            time + step / 2,
            height - _MARK_SPACING / 2,
            height,
            color=colour,
            linewidth=0.3,
        )
