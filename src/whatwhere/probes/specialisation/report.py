"""The report of the specialisation probe."""

from collections.abc import Iterator

from matplotlib.artist import Artist
from matplotlib.figure import Figure

from whatwhere.results import style
from whatwhere.results.parts import Methods, Section
from whatwhere.results.result import Result

METHOD = (
    "Generated clips showed each of 8 shapes moving in each of 8 directions, before a still camera. "
    "Each pathway's last layer was averaged over space and time, standardised, and given to a "
    "logistic regression (L2 penalty, C = 1). Shape was learned on four directions and tested on the "
    "other four, and direction on four shapes and tested on the other four, both ways round. A "
    "quarter of the clips named the shape pathway and the motion pathway. On the rest we took each "
    "one's lead over the other at its own task; the specialisation index is the mean of the two "
    "leads. The pathways count as split if both leads' 95% intervals lie above zero; "
    "these are from a jackknife over groups of clips, with the classifiers fitted again."
)


def finding(result: Result) -> str:
    model, control = result.tables["specialisation"].to_dict("records")
    verdict = (
        f"{model['shape_pathway']} of {model['model']} is the better at shape, and "
        f"{model['motion_pathway']} at motion"
        if model["outcome"] == "split"
        else f"the pathways of {model['model']} do not reliably split into shape and motion"
    )
    return (
        f"On {result.record['dataset']['name']}"
        + " with shuffled labels" * result.record["settings"]["shuffle"]
        + f", {verdict}: the index is {model['index']:z.2f} ({model['low']:z.2f} to "
        f"{model['high']:z.2f}), against {control['index']:z.2f} for the untrained network."
    )


def sections(result: Result) -> Iterator[Section]:
    yield Section(
        "Specialisation",
        "Each lead is a difference in accuracy between the two pathways. The index is their mean: 0 "
        "where the pathways do not differ, and 0.875 where each is perfect at its own task and at "
        "chance on the other.",
        table=result.tables["specialisation"],
    )
    yield Section(
        "Shape and motion",
        "With 95% intervals. Split pathways lie on a line that falls from left to right.",
        ("specialisation", _figure(result)),
        result.tables["probe"],
    )


def _figure(result: Result) -> Figure:
    table = result.tables["probe"]
    colours = style.colours(list(table["pathway"].unique()))
    figure, (ax,) = style.panels(1, height=2.8)
    entries: dict[str, Artist] = {}
    for (model, pathway), own in table.groupby(["model", "pathway"], sort=False):
        shape, motion = 100 * own[["low", "accuracy", "high"]].to_numpy()
        colour = colours[str(pathway)]
        ax.hlines(shape[1], motion[0], motion[2], color=colour, linewidth=0.7)
        ax.vlines(motion[1], shape[0], shape[2], color=colour, linewidth=0.7)
        face = colour if model == table["model"][0] else "white"
        (entries[f"{model} {pathway}"],) = ax.plot(
            motion[1], shape[1], "o", color=colour, markerfacecolor=face, markersize=5
        )
    chance = 100 * table["chance"][0]
    ax.axvline(chance, color=style.GREY, linestyle=":")
    entries["chance"] = ax.axhline(chance, color=style.GREY, linestyle=":")
    ax.set(xlabel="Direction, of unseen shapes (%)", ylabel="Shape, in unseen directions (%)")
    style.legend(figure, entries)
    return figure


def methods(result: Result) -> Methods:
    record = result.record
    return Methods(
        f"We used whatwhere {record['versions']['whatwhere']} with seed {record['seed']}, and "
        f"{record['settings']['n_samples']:,} clips. {METHOD} The control is the same architecture "
        "with the weights that its training starts from.",
        sorted({model["citation"] for model in record["models"].values()} - {""}),
    )
