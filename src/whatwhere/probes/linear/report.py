"""The report of a probe."""

from collections.abc import Iterator

from matplotlib.artist import Artist
from matplotlib.figure import Figure

from whatwhere._utils.vocabulary import NO_PATHWAYS, UNTRAINED
from whatwhere.results import style
from whatwhere.results.parts import Methods, Section, in_words
from whatwhere.results.result import Result

_AXES = {
    "coherence": "Coherence (%)",
    "duration": "Frames, at 50% coherence",
    "depth": "Layer",
    "views": "Views remembered",
}


def finding(result: Result) -> str:
    table = result.tables["probe"]

    def scores(model: str) -> str:
        rows = table[table["model"] == model].itertuples()
        return in_words(
            f"{row.accuracy:.0%}" + f" ({row.pathway})" * (row.pathway != NO_PATHWAYS)
            for row in rows
        )

    model, control = table["model"].unique()
    shuffled = " with shuffled labels" * result.record["settings"]["shuffle"]
    return (
        f"On {result.record['dataset']['name']}{shuffled}, a linear probe of {model} reaches "
        f"{scores(model)}, "
        f"against {scores(control)} for the untrained network and "
        f"{table['chance'].iloc[0]:.0%} by chance."
    )


def sections(result: Result) -> Iterator[Section]:
    yield Section(
        "Accuracy",
        "On held-out stimuli, with 95% intervals. An untrained network can do well at a "
        "probe; what "
        "training added is the distance between the two. The table is for each "
        "pathway's last layer.",
        ("probe", curves_figure(result)),
        result.tables["probe"],
    )
    yield Section(
        "Every point",
        "The values in the figure.",
        table=result.tables["curves"].drop(columns="task"),
    )


def curves_figure(result: Result) -> Figure:
    table = result.tables["curves"]
    curves = [curve for curve in _AXES if curve in set(table["curve"])]
    colours = style.colours(list(table["pathway"].unique()))
    figure, axes = style.panels(len(curves), height=2.1, sharey=True)
    entries: dict[str, Artist] = {}
    for ax, curve in zip(axes, curves, strict=True):
        points = table[table["curve"] == curve]
        for (model, pathway), own in points.groupby(["model", "pathway"], sort=False):
            colour, control = colours[str(pathway)], model == UNTRAINED
            label = f"{model} {pathway}" if pathway != NO_PATHWAYS else str(model)
            (entries[label],) = ax.plot(
                own["x"],
                100 * own["accuracy"],
                color=colour,
                linestyle=style.DASHES[int(control)],
                marker="o",
                markerfacecolor="white" if control else colour,
            )
            ax.vlines(
                own["x"],
                100 * own["low"],
                100 * own["high"],
                color=colour,
                linewidth=0.7,
                alpha=0.6,
            )
        chance = ax.axhline(100 * points["chance"].mean(), color=style.GREY, linestyle=":")
        ax.set(xlabel=_AXES[curve], ylim=(0, 103))
        ax.locator_params("x", integer=True, min_n_ticks=1)
    axes[0].set_ylabel("Accuracy (%)")
    style.legend(figure, entries | {"chance": chance})
    return figure


def methods(result: Result) -> Methods:
    record, settings = result.record, result.record["settings"]
    text = (
        f"Using whatwhere {record['versions']['whatwhere']} with seed {record['seed']}, we "
        "trained a classifier "
        f"to tell {settings['description']}. Each frozen layer of {next(iter(record['models']))} "
        "was averaged over "
        "space and time, standardised, and given to a multinomial logistic regression (L2 "
        "penalty, C = 1), "
        f"fitted on {settings['n_train']:,} stimuli and tested on {settings['n_test']:,} others. "
        "Intervals are "
        "Wilson's, over the test stimuli. The control is the same architecture with the "
        "weights that its "
        "training starts from."
    )
    cited = [
        *record["dataset"]["citations"],
        *(model["citation"] for model in record["models"].values()),
    ]
    return Methods(text, sorted(set(filter(None, cited))))
