"""The report on every seed of several runs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from whatwhere._utils import references
from whatwhere.probes.prediction.report import PREDICTION_METHOD
from whatwhere.probes.specialisation.report import SPECIALISATION_METHOD
from whatwhere.results import style
from whatwhere.results.parts import Methods, Section, in_words
from whatwhere.studies.objectives.result import ObjectiveComparison

_TITLE_AND_CHANCE = {
    "step_accuracy": ("Step accuracy", 1 / 3),
    "dots": ("Direction of dots", 1 / 4),
    "shapes": ("Shape", 1 / 8),
    "index": ("Specialisation index", 0),
    "ventral": ("Score in ventral areas", 0),
    "dorsal": ("Score in dorsal areas", 0),
}


def finding(result: ObjectiveComparison) -> str:
    accuracies = []
    splits = []
    for run, seeds in result.seeds.groupby("run", sort=False):
        n_split = (seeds["outcome"] == "split").sum()
        accuracies.append(f"{seeds['step_accuracy'].mean():.0%} for {run}")
        splits.append(f"{n_split} of {len(seeds)} for {run}")
    return (
        f"Step accuracy is {in_words(accuracies)}. "
        f"The seeds that split into shape and motion are {in_words(splits)}."
    )


def sections(result: ObjectiveComparison) -> Iterator[Section]:
    yield Section(
        "Every seed",
        "A point is a seed, and the dotted line is chance. Probes are the mean over pathways, and "
        "scores the mean over a stream's areas. Low and high are the index's 95% interval.",
        figure=("seeds", lambda: _every_seed(result.seeds)),
        table=result.seeds,
    )
    yield Section("Means", "With 95% t intervals over seeds.", table=result.summary)
    yield Section(
        "Each pathway",
        "Shape in unseen directions, and the direction of unseen shapes.",
        table=result.specialisation,
    )


def _every_seed(table: pd.DataFrame) -> Figure:
    """A panel for each measure, with a column of points for each run."""
    runs = list(table["run"].unique())
    colours = style.colours(runs)
    figure, axes = style.panels(len(_TITLE_AND_CHANCE), per_row=3, extra=0.1)
    for ax, measure in zip(axes, _TITLE_AND_CHANCE, strict=True):
        title, chance = _TITLE_AND_CHANCE[measure]
        for position, run in enumerate(runs):
            values = table.loc[table["run"] == run, measure]
            offsets = np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]
            ax.plot(position + offsets, values, "o", color=colours[run])
        ax.axhline(chance, color=style.GREY, linestyle=":")
        ax.set(title=title, xticks=range(len(runs)), xticklabels=runs)
    return figure


def methods(result: ObjectiveComparison) -> Methods:
    record = result.record
    metric = style.METRIC_LABELS[record["settings"]["metric"]]
    text = (
        f"We used whatwhere {record['versions']['whatwhere']} with seed {record['seed']}. "
        f"{PREDICTION_METHOD} {SPECIALISATION_METHOD} Dots and shapes are the motion and shape "
        f"probes, and scores are held-out {metric}."
    )
    return Methods(text, [references.BAKHTIARI])
