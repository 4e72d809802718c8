"""The report on area against area."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from whatwhere._utils import references
from whatwhere.comparison.reporting.text import window_sentences
from whatwhere.comparison.rsa.text import distance_text
from whatwhere.results import style
from whatwhere.results.parts import Methods, Section, counted, few_in_words
from whatwhere.results.result import Result
from whatwhere.stats.distance import CORRELATION

_MAX_AREAS_WITH_NUMBERS = 16


def finding(result: Result) -> str:
    """Say which two areas are most alike, and which anchor each of the others is closer to."""
    pairs = result.tables["similarity"]
    pairs = pairs[pairs["area_a"] != pairs["area_b"]].dropna(subset="score")
    if pairs.empty:
        return "No two areas share enough stimuli to be compared."
    settings = result.record["settings"]
    top = pairs.loc[pairs["score"].idxmax()]
    score = f"{style.metric_label(settings)} {top['score']:.2f}"
    clauses = [f"{top['area_a']} and {top['area_b']} are the most alike ({score})"]

    summary = result.tables["summary"]
    others = summary[~summary["area"].isin([settings["ventral"], settings["dorsal"]])]
    for stream, column in (("ventral", "v_score"), ("dorsal", "d_score")):
        closer = others.loc[others[column] > 0.5, "area"]
        if len(closer):
            clauses.append(f"closer to {settings[stream]}: {few_in_words(closer, 4)}")
    return "; ".join(clauses) + "."


def sections(result: Result) -> Iterator[Section]:
    summary = result.tables["summary"]
    pairs = result.tables["similarity"]
    yield Section(
        "Area against area",
        "The agreement between two areas' similarity matrices, with each area's ceiling on "
        "the diagonal.",
        ("areas", partial(_draw_matrix, result, "score")),
    )
    has_stream_scores = summary["v_score"].notna().any()
    yield Section(
        "Ventral and dorsal scores",
        "An area's likeness to the ventral anchor, as a share of its likeness to both anchors.",
        ("streams", partial(_draw_stream_scores, result)) if has_stream_scores else None,
        summary,
    )
    if summary["hierarchy"].notna().any():
        yield Section(
            "Anatomical hierarchy",
            "As the data set states it; higher is later.",
            ("hierarchy", partial(_draw_hierarchy, result)),
        )
    if pairs["across_subjects"].notna().any():
        yield Section(
            "Across subjects",
            "An area of one subject against an area of another.",
            ("across-subjects", partial(_draw_matrix, result, "across_subjects")),
        )
    position = {area: index for index, area in enumerate(summary["area"])}
    each_once = pairs[pairs["area_a"].map(position) <= pairs["area_b"].map(position)]
    yield Section(
        "Every pair",
        "Areas recorded together share noise, which raises their agreement on the same trials. "
        "Opposite halves of the repeats, or different subjects, share none.",
        table=each_once.drop(columns="metric"),
    )


def methods(result: Result) -> Methods:
    record = result.record
    settings = record["settings"]
    dataset = record["dataset"]
    areas = "simulated areas" if dataset["simulated"] else "areas"
    subjects = counted(len(dataset["subjects"]), "subject")
    stimuli = counted(dataset["n_stimuli"], "stimulus", "stimuli")
    distance = distance_text(settings.get("distance", CORRELATION))
    preparation = " ".join([*window_sentences(dataset), distance.text])
    text = (
        f"We compared {areas} ({subjects}, {stimuli}) by representational similarity analysis "
        f"(Kriegeskorte et al., 2008), using whatwhere {record['versions']['whatwhere']} with "
        f"seed {record['seed']}. {preparation} Matrices were compared by "
        f"{style.metric_label(settings)}, within subjects where any had both areas, "
        "and otherwise between subjects."
    )
    cited = [references.KRIEGESKORTE, *distance.references, *dataset["citations"]]
    if result.tables["summary"]["v_score"].notna().any():
        text += (
            f" An area's V-score is its similarity to {settings['ventral']} over the sum of its "
            f"similarities to {settings['ventral']} and {settings['dorsal']}, with the noise "
            "ceiling standing for an anchor's similarity to itself; its D-score is one minus that "
            "(Bakhtiari et al., 2021)."
        )
        cited.append(references.BAKHTIARI)
    return Methods(text, sorted(cited))


def _draw_matrix(result: Result, column: str) -> Figure:
    areas = result.tables["summary"]["area"]
    values = result.tables["similarity"][column].to_numpy().reshape(len(areas), len(areas))
    lowest = np.nanmin(values, initial=0)
    highest = np.nanmax(values, initial=0.01)
    side = min(style.PAGE_WIDTH, 2.4 + 0.3 * len(areas))
    figure = Figure((side, side * 0.82), layout="constrained")
    ax = figure.subplots()
    image = ax.imshow(values, cmap="Blues", vmin=lowest, vmax=highest)
    if len(areas) <= _MAX_AREAS_WITH_NUMBERS:
        for (y, x), value in np.ndenumerate(values):
            if not np.isnan(value):
                colour = "white" if value > 0.6 * highest else "black"
                ax.text(x, y, f"{value:.2f}", ha="center", va="center", color=colour, fontsize=7)
    ax.set_xticks(range(len(areas)), areas, rotation=45, ha="right")
    ax.set_yticks(range(len(areas)), areas)
    ax.spines[:].set_visible(False)
    label = style.metric_label(result.record["settings"])
    figure.colorbar(image, shrink=0.8, label=label)
    return figure


def _draw_stream_scores(result: Result) -> Figure:
    rows = result.tables["summary"].dropna(subset="v_score").sort_values("v_score")
    settings = result.record["settings"]
    colours = style.colours(["dorsal", "ventral"])
    figure = Figure((4.2, 0.9 + 0.24 * len(rows)), layout="constrained")
    ax = figure.subplots()
    y = range(len(rows))
    ventral_bars = ax.barh(y, rows["v_score"], color=colours["ventral"], tick_label=rows["area"])
    dorsal_bars = ax.barh(y, rows["d_score"], left=rows["v_score"], color=colours["dorsal"])
    ax.axvline(0.5, color="white", linewidth=0.8)
    ax.set(xlim=(0, 1), xlabel="Share")
    entries = {
        f"V-score ({settings['ventral']})": ventral_bars[0],
        f"D-score ({settings['dorsal']})": dorsal_bars[0],
    }
    style.legend(figure, entries)
    return figure


def _draw_hierarchy(result: Result) -> Figure:
    rows = result.tables["summary"].dropna(subset="hierarchy").sort_values("hierarchy")
    figure = Figure((4.2, 0.7 + 0.24 * len(rows)), layout="constrained")
    ax = figure.subplots()
    ax.barh(range(len(rows)), rows["hierarchy"], color=style.GREY, tick_label=rows["area"])
    ax.set_xlabel("Hierarchy score")
    return figure
