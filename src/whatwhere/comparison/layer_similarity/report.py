"""The report on layer against layer."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from whatwhere._utils import references
from whatwhere.results import style
from whatwhere.results.parts import Methods, Section, in_words
from whatwhere.results.result import Result


def finding(result: Result) -> str:
    summary, clauses = result.tables["summary"], []
    for model, own in summary[summary["model_a"] == summary["model_b"]].groupby(
        "model_a", sort=False
    ):
        same = own["pathway_a"] == own["pathway_b"]
        if same.any() and not same.all():
            clauses.append(
                f"{own['score'][same].mean():.2f} within and {own['score'][~same].mean():.2f} "
                f"between the pathways of {model}"
            )
    overall = f"{summary['score'].mean():.2f} on average"
    return f"Layers agree at a {style.METRIC_LABELS['tau-b']} of {'; '.join(clauses) or overall}."


def sections(result: Result) -> Iterator[Section]:
    yield Section(
        "Layer against layer",
        "Each block runs from a pathway's first layer to its last. The table has the mean over "
        "pairs of different layers.",
        ("layers", _matrix(result)),
        result.tables["summary"],
    )


def _matrix(result: Result) -> Figure:
    table = result.tables["layers"]
    n = round(len(table) ** 0.5)
    names = (table["model_b"] + " " + table["pathway_b"]).to_numpy()[:n]
    groups = {name: np.flatnonzero(names == name) for name in dict.fromkeys(names)}
    order, edges = (
        np.concatenate(list(groups.values())),
        np.cumsum([len(own) for own in groups.values()]),
    )
    figure = Figure((6, 5), layout="constrained")
    ax = figure.subplots()
    image = ax.imshow(
        table["score"].to_numpy().reshape(n, n)[np.ix_(order, order)], vmax=1, interpolation="none"
    )
    middles = {
        name: edge - (len(own) + 1) / 2
        for (name, own), edge in zip(groups.items(), edges, strict=True)
        if len(own) > 1 or n < 12
    }
    ax.set_xticks(list(middles.values()), list(middles), rotation=45, ha="right")
    ax.set_yticks(list(middles.values()), list(middles))
    for edge in edges[:-1]:
        ax.axhline(edge - 0.5, color="white", linewidth=0.5)
        ax.axvline(edge - 0.5, color="white", linewidth=0.5)
    figure.colorbar(image, shrink=0.7, label=style.METRIC_LABELS["tau-b"])
    return figure


def methods(result: Result) -> Methods:
    record = result.record
    return Methods(
        f"Using whatwhere {record['versions']['whatwhere']}, we made a similarity matrix "
        "(Kriegeskorte et al., 2008) for each layer of "
        f"{in_words(record['models'])} on {record['settings']['n_stimuli']:,} stimuli, with each "
        "feature centred, and compared them by "
        f"{style.METRIC_LABELS['tau-b']}.",
        [references.KRIEGESKORTE],
    )
