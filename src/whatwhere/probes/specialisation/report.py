"""The report of the specialisation probe."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from whatwhere.probes.specialisation.result import Specialisation
from whatwhere.results import style
from whatwhere.results.parts import Methods, Section

SPECIALISATION_METHOD = (
    "Generated clips showed each of 8 shapes moving in each of 8 directions, before a still camera. "
    "Each pathway's last layer was averaged over space and time, standardised, and given to a "
    "logistic regression (L2 penalty, C = 1). Shape was learned on four directions and tested on the "
    "other four, and direction on four shapes and tested on the other four, both ways round. A "
    "quarter of the clips named the shape pathway and the motion pathway. On the rest we took each "
    "one's lead over the other at its task; the specialisation index is the mean of the two "
    "leads. The pathways count as split if both leads' 95% intervals lie above zero; "
    "these are from a jackknife over groups of clips, with the classifiers fitted again."
)


def finding(result: Specialisation) -> str:
    model, control = result.specialisation.to_dict("records")
    stimuli = result.record["dataset"]["name"]
    if result.record["settings"]["shuffle"]:
        stimuli += " with shuffled labels"
    if model["outcome"] == "split":
        verdict = (
            f"{model['shape_pathway']} of {model['model']} is the better at shape, and "
            f"{model['motion_pathway']} at motion"
        )
    else:
        verdict = f"the pathways of {model['model']} do not reliably split into shape and motion"
    return (
        f"On {stimuli}, {verdict}: the index is {model['index']:z.2f} ({model['low']:z.2f} to "
        f"{model['high']:z.2f}), against {control['index']:z.2f} for the untrained network."
    )


def sections(result: Specialisation) -> Iterator[Section]:
    yield Section(
        "Specialisation",
        "Each lead is a difference in accuracy between the two pathways. The index is their mean: "
        "0 where the pathways do not differ, and 0.875 where each is perfect at one task and at "
        "chance on the other.",
        table=result.specialisation,
    )
    yield Section(
        "Shape and motion",
        "With 95% intervals. Split pathways lie on a line that falls from left to right.",
        figure=("specialisation", lambda: _shape_against_motion(result.probe)),
        table=result.probe,
    )


def _shape_against_motion(table: pd.DataFrame) -> Figure:
    """A point for each pathway: filled for the model, and open for its control."""
    colours = style.colours(list(table["pathway"].unique()))
    figure, (ax,) = style.panels(1, height=2.8)
    entries: dict[str, Artist] = {}
    for (model, pathway), rows in table.groupby(["model", "pathway"], sort=False):
        percent = 100 * rows.set_index("task")[["accuracy", "low", "high"]]
        shape = percent.loc["shape"]
        motion = percent.loc["motion"]
        colour = colours[str(pathway)]
        ax.hlines(shape["accuracy"], motion["low"], motion["high"], color=colour, linewidth=0.7)
        ax.vlines(motion["accuracy"], shape["low"], shape["high"], color=colour, linewidth=0.7)
        face = colour if model == table["model"].iloc[0] else "white"
        (entries[f"{model} {pathway}"],) = ax.plot(
            motion["accuracy"], shape["accuracy"], "o", color=colour, mfc=face, markersize=5
        )
    chance = 100 * table["chance"].iloc[0]
    ax.axvline(chance, color=style.GREY, linestyle=":")
    entries["chance"] = ax.axhline(chance, color=style.GREY, linestyle=":")
    ax.set(xlabel="Direction, of unseen shapes (%)", ylabel="Shape, in unseen directions (%)")
    style.legend(figure, entries)
    return figure


def methods(result: Specialisation) -> Methods:
    record = result.record
    text = (
        f"We used whatwhere {record['versions']['whatwhere']} with seed {record['seed']}, and "
        f"{record['settings']['n_samples']:,} clips. {SPECIALISATION_METHOD} The control is the "
        "same architecture with the weights that its training starts from."
    )
    citations = {entry["citation"] for entry in record["models"].values()}
    return Methods(text, sorted(filter(None, citations)))
