"""The report on area against area."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from whatwhere._utils import references
from whatwhere.results import style
from whatwhere.results.parts import Methods, Section, counted, in_words
from whatwhere.results.result import Result


def finding(result: Result) -> str:
    summary, pairs = result.tables["summary"], result.tables["similarity"]
    pairs = pairs[pairs["area_a"] != pairs["area_b"]].dropna(subset="score")
    if pairs.empty:
        return "No two areas share enough stimuli to be compared."
    top, settings = pairs.loc[pairs["score"].idxmax()], result.record["settings"]
    sentence = (
        f"{top['area_a']} and {top['area_b']} are the most alike "
        f"({style.METRIC_LABELS[settings['metric']]} {top['score']:.2f})"
    )
    others = summary[~summary["area"].isin([settings["ventral"], settings["dorsal"]])]
    sides = {
        settings["ventral"]: others[others["v_score"] > 0.5],
        settings["dorsal"]: others[others["d_score"] > 0.5],
    }
    leanings = [
        f"closer to {anchor}: {in_words(rows['area'])}"
        for anchor, rows in sides.items()
        if len(rows)
    ]
    return "; ".join([sentence, *leanings]) + "."


def sections(result: Result) -> Iterator[Section]:
    summary, pairs = result.tables["summary"], result.tables["similarity"]
    yield Section(
        "Area against area",
        "The agreement between two areas' similarity matrices, with each area's ceiling on "
        "the diagonal.",
        ("areas", _matrix(result)),
    )
    yield Section(
        "Ventral and dorsal scores",
        "An area's likeness to the ventral anchor, as a share of its likeness to both anchors.",
        ("streams", _streams(result)) if summary["v_score"].notna().any() else None,
        summary,
    )
    if summary["hierarchy"].notna().any():
        yield Section(
            "Anatomical hierarchy",
            "As the data set states it; higher is later.",
            ("hierarchy", _hierarchy(result)),
        )
    if pairs["across_subjects"].notna().any():
        yield Section(
            "Across subjects",
            "An area of one subject against an area of another.",
            ("across-subjects", _matrix(result, "across_subjects")),
        )
    order = {area: index for index, area in enumerate(summary["area"])}
    yield Section(
        "Every pair",
        "Areas recorded together share noise, which raises their agreement on the same trials. "
        "Opposite halves of the repeats, or different subjects, share none.",
        table=pairs[pairs["area_a"].map(order) <= pairs["area_b"].map(order)].drop(
            columns="metric"
        ),
    )


def _matrix(result: Result, column: str = "score") -> Figure:
    areas = result.tables["summary"]["area"]
    values = result.tables["similarity"][column].to_numpy().reshape(len(areas), -1)
    side = min(style.PAGE_WIDTH, 2.4 + 0.3 * len(areas))
    figure = Figure((side, side * 0.82), layout="constrained")
    ax = figure.subplots()
    known = np.append(values[~np.isnan(values)], [0, 0.01])
    image = ax.imshow(values, cmap="Blues", vmin=known.min(), vmax=known.max())
    for (y, x), value in np.ndenumerate(values):
        if not np.isnan(value) and len(areas) <= 16:
            colour = "white" if value > 0.6 * known.max() else "black"
            ax.text(x, y, f"{value:.2f}", ha="center", va="center", color=colour, fontsize=7)
    ax.set_xticks(range(len(areas)), areas, rotation=45, ha="right")
    ax.set_yticks(range(len(areas)), areas)
    ax.spines[:].set_visible(False)
    figure.colorbar(
        image, shrink=0.8, label=style.METRIC_LABELS[result.record["settings"]["metric"]]
    )
    return figure


def _streams(result: Result) -> Figure:
    rows = result.tables["summary"].dropna(subset="v_score").sort_values("v_score")
    settings, colours = result.record["settings"], style.colours(["dorsal", "ventral"])
    figure = Figure((4.2, 0.9 + 0.24 * len(rows)), layout="constrained")
    ax, y = figure.subplots(), range(len(rows))
    v = ax.barh(y, rows["v_score"], color=colours["ventral"], tick_label=rows["area"])
    d = ax.barh(y, rows["d_score"], left=rows["v_score"], color=colours["dorsal"])
    ax.axvline(0.5, color="white", linewidth=0.8)
    ax.set(xlim=(0, 1), xlabel="Share")
    style.legend(
        figure, {f"V-score ({settings['ventral']})": v[0], f"D-score ({settings['dorsal']})": d[0]}
    )
    return figure


def _hierarchy(result: Result) -> Figure:
    rows = result.tables["summary"].dropna(subset="hierarchy").sort_values("hierarchy")
    figure = Figure((4.2, 0.7 + 0.24 * len(rows)), layout="constrained")
    ax = figure.subplots()
    ax.barh(range(len(rows)), rows["hierarchy"], color=style.GREY, tick_label=rows["area"])
    ax.set_xlabel("Hierarchy score")
    return figure


def methods(result: Result) -> Methods:
    record = result.record
    settings, dataset = record["settings"], record["dataset"]
    text = (
        f"We compared {'simulated ' * dataset['simulated']}areas "
        f"({counted(len(dataset['subjects']), 'subject')}, "
        f"{counted(dataset['n_stimuli'], 'stimulus', 'stimuli')}) by representational "
        "similarity analysis "
        f"(Kriegeskorte et al., 2008), using whatwhere {record['versions']['whatwhere']} with "
        f"seed {record['seed']}. "
        "Repeats were averaged, each unit was centred across stimuli, and each pair of stimuli was "
        "compared by Pearson's correlation. Matrices were compared by "
        f"{style.METRIC_LABELS[settings['metric']]}, "
        "within subjects where any had both areas, and otherwise between subjects."
    )
    cited = [references.KRIEGESKORTE, *dataset["citations"]]
    if result.tables["summary"]["v_score"].notna().any():
        text += (
            f" An area's V-score is its similarity to {settings['ventral']} over the sum of its "
            "similarities to "
            f"{settings['ventral']} and {settings['dorsal']}, with the noise ceiling standing "
            "for an anchor's "
            "similarity to itself; its D-score is one minus that (Bakhtiari et al., 2021)."
        )
        cited.append(references.BAKHTIARI)
    return Methods(text, sorted(cited))
