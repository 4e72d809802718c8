"""The short reports on specialisation: dorsal-like units, seeds that split, and scores over training."""

from collections.abc import Iterator

from matplotlib.artist import Artist
from matplotlib.figure import Figure

from whatwhere._utils import references
from whatwhere.results import style
from whatwhere.results.parts import Methods, Section, in_words
from whatwhere.results.result import Result

_METHODS = {
    "units": "Each unit of a model was predicted from {n_neurons} neurons of {ventral}, and from as many "
    "of {dorsal}, by least "
    "squares with {folds} contiguous folds. It is dorsal-like if its held-out error is smaller "
    "from {dorsal}.",
    "seeds": "A seed splits if its best pathway for {ventral} is not its best for {dorsal}; if not, it "
    "is named after the area in which "
    "it scores higher. A pathway's V-score is its score in {ventral} over the sum of its scores "
    "in both areas, and its D-score is one minus that.",
    "training": "Each snapshot was scored in {ventral} and in {dorsal}, and the changes from one snapshot "
    "to the next were correlated.",
}


def finding(result: Result) -> str:
    summary, settings = result.tables["summary"], result.record["settings"]
    if result.kind == "units":
        shares = in_words(
            f"{row.share:.0%} in {row.model} {row.pathway}" for row in summary.itertuples()
        )
        return (
            f"The share of units that {settings['dorsal']} predicts better than "
            f"{settings['ventral']} is {shares}."
        )
    if result.kind == "seeds":
        counts = summary["outcome"].value_counts()
        return (
            f"Of {len(summary)} seeds, {counts.get('split', 0)} split, {counts.get('dorsal', 0)} "
            f"lean dorsal and {counts.get('ventral', 0)} ventral."
        )
    known = summary.dropna()
    if known.empty:
        return "There are too few snapshots to correlate their changes."
    values = in_words(
        f"{row.correlation:.2f} for {row.run} ({row.snapshots} snapshots)"
        for row in known.itertuples()
    )
    return (
        f"Over training, changes of the scores in {settings['ventral']} and {settings['dorsal']} "
        f"correlate at {values}."
    )


def sections(result: Result) -> Iterator[Section]:
    title = {"units": "Dorsal-like units", "seeds": "Seeds", "training": "Scores over training"}[
        result.kind
    ]
    figure = ("training", _over_training(result)) if result.kind == "training" else None
    yield Section(title, methods(result).text, figure, result.tables["summary"])


def _over_training(result: Result) -> Figure:
    runs, colours = (
        result.tables["curves"].groupby("run", sort=False),
        style.colours(["dorsal", "ventral"]),
    )
    figure, axes = style.panels(len(runs), sharey=True)
    entries: dict[str, Artist] = {}
    for ax, (run, own) in zip(axes, runs, strict=True):
        for stream, colour in colours.items():
            scaled = (own[stream] - own[stream].min()) / (own[stream].max() - own[stream].min())
            (entries[result.record["settings"][stream]],) = ax.plot(
                own["step"], scaled, color=colour, marker="o"
            )
        ax.set(title=str(run), xlabel="Step")
    axes[0].set_ylabel("Score, scaled to 0 to 1")
    style.legend(figure, entries)
    return figure


def methods(result: Result) -> Methods:
    return Methods(
        _METHODS[result.kind].format(**result.record["settings"]), [references.BAKHTIARI]
    )
