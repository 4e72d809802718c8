"""The report on scores in two areas over training."""

from collections.abc import Iterator

from matplotlib.artist import Artist
from matplotlib.figure import Figure

from whatwhere._utils import references
from whatwhere.comparison.streams.result import ScoresOverTraining
from whatwhere.results import style
from whatwhere.results.parts import Methods, Section, in_words

_METHOD = (
    "Each snapshot was scored in {ventral} and in {dorsal}, and the changes from one snapshot to "
    "the next were correlated."
)


def finding(result: ScoresOverTraining) -> str:
    settings = result.record["settings"]
    correlated = result.summary.dropna()
    if correlated.empty:
        return "There are too few snapshots to correlate their changes."
    correlations = in_words(
        f"{row.correlation:.2f} for {row.run} ({row.snapshots} snapshots)"
        for row in correlated.itertuples()
    )
    return (
        f"Over training, changes of the scores in {settings['ventral']} and {settings['dorsal']} "
        f"correlate at {correlations}."
    )


def sections(result: ScoresOverTraining) -> Iterator[Section]:
    yield Section(
        "Scores over training",
        methods(result).text,
        figure=("training", lambda: _scores_by_step(result)),
        table=result.summary,
    )


def _scores_by_step(result: ScoresOverTraining) -> Figure:
    """A panel for each run, with each area's scores scaled to run from 0 to 1."""
    runs = result.curves.groupby("run", sort=False)
    colours = style.colours(["dorsal", "ventral"])
    figure, axes = style.panels(len(runs), sharey=True)
    entries: dict[str, Artist] = {}
    for ax, (run, snapshots) in zip(axes, runs, strict=True):
        for stream, colour in colours.items():
            area = result.record["settings"][stream]
            scores = snapshots[stream]
            scaled = (scores - scores.min()) / (scores.max() - scores.min())
            (entries[area],) = ax.plot(snapshots["step"], scaled, color=colour, marker="o")
        ax.set(title=str(run), xlabel="Step")
    axes[0].set_ylabel("Score, scaled to 0 to 1")
    style.legend(figure, entries)
    return figure


def methods(result: ScoresOverTraining) -> Methods:
    return Methods(_METHOD.format(**result.record["settings"]), [references.BAKHTIARI])
