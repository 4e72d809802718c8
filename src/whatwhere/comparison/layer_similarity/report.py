"""The report on layer against layer."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from whatwhere._utils import references
from whatwhere.results import style
from whatwhere.results.parts import Methods, Section, in_words
from whatwhere.results.result import Result

_METRIC_LABEL = style.METRIC_LABELS["tau-b"]
_CROWDED_LAYERS = 12
"""From this many layers on, a pathway of a single layer has no room for its label."""


def finding(result: Result) -> str:
    """Say how alike layers are within and between pathways, or else on average."""
    summary = result.tables["summary"]
    within_models = summary[summary["model_a"] == summary["model_b"]]
    clauses = []
    for model, rows in within_models.groupby("model_a", sort=False):
        same_pathway = rows["pathway_a"] == rows["pathway_b"]
        if same_pathway.any() and not same_pathway.all():
            within = rows.loc[same_pathway, "score"].mean()
            between = rows.loc[~same_pathway, "score"].mean()
            clauses.append(f"{within:.2f} within and {between:.2f} between the pathways of {model}")
    if not clauses:
        clauses.append(f"{summary['score'].mean():.2f} on average")
    return f"Layers agree at a {_METRIC_LABEL} of {'; '.join(clauses)}."


def sections(result: Result) -> Iterator[Section]:
    yield Section(
        "Layer against layer",
        "Each block runs from a pathway's first layer to its last. The table has the mean over "
        "pairs of different layers.",
        ("layers", partial(_draw_matrix, result)),
        result.tables["summary"],
    )


def methods(result: Result) -> Methods:
    record = result.record
    return Methods(
        f"Using whatwhere {record['versions']['whatwhere']}, we made a similarity matrix "
        f"(Kriegeskorte et al., 2008) for each layer of {in_words(record['models'])} on "
        f"{record['settings']['n_stimuli']:,} stimuli, with each feature centred, and compared "
        f"them by {_METRIC_LABEL}.",
        [references.KRIEGESKORTE],
    )


def _draw_matrix(result: Result) -> Figure:
    table = result.tables["layers"]
    n_layers = math.isqrt(len(table))
    scores = table["score"].to_numpy().reshape(n_layers, n_layers)
    labels = (table["model_b"] + " " + table["pathway_b"]).to_numpy()[:n_layers]
    pathways = {label: np.flatnonzero(labels == label) for label in dict.fromkeys(labels)}
    order = np.concatenate(list(pathways.values()))

    figure = Figure((6, 5), layout="constrained")
    ax = figure.subplots()
    image = ax.imshow(scores[np.ix_(order, order)], vmax=1, interpolation="none")
    middles = {}
    start = 0
    for label, layers in pathways.items():
        if start > 0:
            ax.axhline(start - 0.5, color="white", linewidth=0.5)
            ax.axvline(start - 0.5, color="white", linewidth=0.5)
        if len(layers) > 1 or n_layers < _CROWDED_LAYERS:
            middles[label] = start + (len(layers) - 1) / 2
        start += len(layers)
    ax.set_xticks(list(middles.values()), list(middles), rotation=45, ha="right")
    ax.set_yticks(list(middles.values()), list(middles))
    figure.colorbar(image, shrink=0.7, label=_METRIC_LABEL)
    return figure
