"""The report of the prediction probe."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from whatwhere._utils import references
from whatwhere.probes.prediction.result import Prediction
from whatwhere.results import style
from whatwhere.results.parts import Methods, Section, counted

PREDICTION_METHOD = (
    "From the start of a clip, a model predicted its next three blocks of five frames. "
    "Step accuracy is how often a prediction matched the right block better than the other two, "
    "at the same place in the same clip; ties share."
)


def finding(result: Prediction) -> str:
    model, untrained, *_ = result.probe.itertuples()
    interval = "" if pd.isna(model.low) else f" ({model.low:.0%} to {model.high:.0%})"
    return (
        f"In held-out clips of {result.record['dataset']['name']}, {model.model} picks the right "
        f"future step {model.accuracy:.0%} of the time{interval}, against {untrained.accuracy:.0%} "
        f"for the untrained network and {model.chance:.0%} by chance."
    )


def sections(result: Prediction) -> Iterator[Section]:
    yield Section(
        "Step accuracy",
        "With 95% intervals. Predictions made from another clip's past must be at chance, the "
        "dotted line; if they are not, a block gives away its place in the sample.",
        figure=("prediction", lambda: _step_accuracies(result.probe)),
        table=result.probe.drop(columns=["pathway", "task"]),
    )


def _step_accuracies(table: pd.DataFrame) -> Figure:
    figure, (ax,) = style.panels(1, height=1.3, extra=0.2)
    ax.hlines(table["model"], 100 * table["low"], 100 * table["high"], color="black")
    ax.plot(100 * table["accuracy"], table["model"], "o", color="black")
    ax.axvline(100 * table["chance"].iloc[0], color=style.GREY, linestyle=":")
    ax.set(xlabel="Step accuracy (%)", xlim=(0, 100), ylim=(len(table) - 0.5, -0.5))
    return figure


def methods(result: Prediction) -> Methods:
    record = result.record
    settings = record["settings"]
    sources = counted(settings["n_sources"], "independent source")
    text = (
        f"Using whatwhere {record['versions']['whatwhere']} with seed {record['seed']}, we drew "
        f"{settings['n_samples']:,} held-out clips from {sources}. {PREDICTION_METHOD} Intervals "
        "are t intervals over the sources."
    )
    return Methods(text, [references.BAKHTIARI])
