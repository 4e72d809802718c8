"""The report on every seed of several runs."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from whatwhere._utils import references
from whatwhere.probes.prediction import report as prediction
from whatwhere.probes.specialisation import report as dissociation
from whatwhere.results import style
from whatwhere.results.parts import Methods, Section, in_words
from whatwhere.results.result import Result

_TITLES = {
    "step_accuracy": "Step accuracy",
    "dots": "Direction of dots",
    "shapes": "Shape",
    "index": "Specialisation index",
    "ventral": "Score in ventral areas",
    "dorsal": "Score in dorsal areas",
}
_CHANCE = {"step_accuracy": 1 / 3, "dots": 1 / 4, "shapes": 1 / 8}


def finding(result: Result) -> str:
    runs = result.tables["seeds"].groupby("run", sort=False)
    steps = in_words(f"{own['step_accuracy'].mean():.0%} for {run}" for run, own in runs)
    splits = in_words(
        f"{(own['outcome'] == 'split').sum()} of {len(own)} for {run}" for run, own in runs
    )
    return f"Step accuracy is {steps}. The seeds that split into shape and motion are {splits}."


def sections(result: Result) -> Iterator[Section]:
    yield Section(
        "Every seed",
        "A point is a seed, and the dotted line is chance. Probes are the mean over pathways, and "
        "scores the mean over a stream's areas. Low and high are the index's 95% interval.",
        ("seeds", _figure(result)),
        result.tables["seeds"],
    )
    yield Section("Means", "With 95% t intervals over seeds.", table=result.tables["summary"])
    yield Section(
        "Each pathway",
        "Shape in unseen directions, and the direction of unseen shapes.",
        table=result.tables["specialisation"],
    )


def _figure(result: Result) -> Figure:
    runs = dict(list(result.tables["seeds"].groupby("run", sort=False)))
    figure, axes = style.panels(len(_TITLES), per_row=3, extra=0.1)
    for ax, (measure, title) in zip(axes, _TITLES.items(), strict=True):
        for place, (own, colour) in enumerate(
            zip(runs.values(), style.colours(list(runs)).values(), strict=True)
        ):
            spread = np.linspace(-0.25, 0.25, len(own) + 2)[1:-1]
            ax.plot(place + spread, own[measure], "o", color=colour)
        ax.axhline(_CHANCE.get(measure, 0), color=style.GREY, linestyle=":")
        ax.set(title=title, xticks=range(len(runs)), xticklabels=list(runs))
    return figure


def methods(result: Result) -> Methods:
    record = result.record
    return Methods(
        f"We used whatwhere {record['versions']['whatwhere']} with seed {record['seed']}. "
        f"{prediction.METHOD} {dissociation.METHOD} Dots and shapes are the motion and shape probes, "
        f"and scores are held-out {style.METRIC_LABELS[record['settings']['metric']]}.",
        [references.BAKHTIARI],
    )
