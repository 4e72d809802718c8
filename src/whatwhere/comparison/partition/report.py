"""The report of a partition."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from whatwhere._utils import references
from whatwhere.comparison.encoding.method import BANDED_RIDGE, Encoding
from whatwhere.comparison.partition.parts import SHARED, part_name, subsets
from whatwhere.comparison.reporting.text import data_sentences, is_contiguous
from whatwhere.comparison.reporting.verdict import LINE_LENGTH
from whatwhere.results import style
from whatwhere.results.drawing import chosen
from whatwhere.results.parts import ALPHA, Methods, Section, in_words
from whatwhere.results.result import Result
from whatwhere.stats.inference import MIN_SUBJECTS, benjamini_hochberg

_AREAS_PER_ROW = 4


def finding(result: Result) -> str:
    """Say which models explain something that the others do not."""
    table = result.tables["partition"]
    names = list(result.record["models"])
    if result.record["settings"]["drift"]:
        return "The responses drift along the order of trials, so no part can be tested."
    if table["p"].isna().all():
        return "There are too few test stimuli to test any part."
    reliable = table[benjamini_hochberg(table["p"].to_numpy()) <= ALPHA]
    n_areas = table["area"].nunique()
    unique = {}
    for index, name in enumerate(names):
        rows = reliable[reliable["part"] == part_name((index,), names)]
        if len(rows):
            unique[name] = rows
    clauses = [
        f"{name} explains a unique part in {_where(rows, n_areas)} ({_size(rows)})"
        for name, rows in unique.items()
    ]
    clauses = clauses or ["No model reliably explains a unique part"]
    shared = reliable[reliable["part"] == SHARED]
    if len(shared):
        clauses.append(f"{_size(shared)} is shared in {_where(shared, n_areas)}")
    in_full = "; ".join(clauses) + "."
    if len(in_full) <= LINE_LENGTH or not unique:
        return in_full
    places = [f"{name} in {_where(rows, n_areas)}" for name, rows in unique.items()]
    return f"Unique parts: {'; '.join(places)}."


def _where(rows: pd.DataFrame, n_areas: int) -> str:
    return in_words(rows["area"]) if len(rows) <= 3 else f"{len(rows)} of {n_areas} areas"


def _size(rows: pd.DataFrame) -> str:
    sizes = dict.fromkeys(f"{score:.2f}" for score in (rows["score"].min(), rows["score"].max()))
    return f"R² {' to '.join(sizes)}"


def sections(result: Result) -> Iterator[Section]:
    yield Section(
        "Unique and shared parts",
        "Parts of the models' joint R² on the test stimuli, with 95% intervals; p is one-sided and "
        "not adjusted. A unique part below zero means that a model only added noise to the fit, "
        "and a shared part below zero that the models do better together than their sum.",
        figure=("partition", partial(_draw_parts, result)),
        table=result.tables["partition"],
    )
    yield Section(
        "Alone and together",
        "The R² of each set of models, of which the parts are sums and differences.",
        table=result.tables["fits"],
    )
    yield Section(
        "Layers",
        "Each model's layer, chosen on the training stimuli, and its R² alone.",
        table=result.tables["layers"],
    )


def methods(result: Result) -> Methods:
    record = result.record
    settings = record["settings"]
    table = result.tables["partition"]
    encoding = Encoding.methods_text(result)
    sentences = [
        encoding.text,
        f"Each model kept the layer that was chosen for it alone, and every set of the models was "
        f"fitted by {BANDED_RIDGE}. A model's unique part is the R² of all models less that of the "
        "others, and the shared parts follow by inclusion and exclusion; none was clipped at zero.",
    ]
    cited = [*encoding.references, references.DUPRE_LA_TOUR, *record["dataset"]["citations"]]
    cited += [model["citation"] for model in record["models"].values()]
    if table["low"].notna().any():
        pieces = "contiguous stretches of the movie" if settings["movie"] else "test stimuli"
        spread = ""
        if result.tables["subjects"].groupby("area")["subject"].nunique().max() >= MIN_SUBJECTS:
            spread = ", and from the spread between subjects (Hillis, 2007)"
            cited.append(references.HILLIS)
        sentences.append(
            "The 95% intervals are t intervals, with the variance taken from "
            f"{settings['resamples']:,} half-samples of the {pieces}{spread}."
        )
    if table["p"].notna().any():
        moves = "shifts" if is_contiguous(settings) else "permutations"
        sentences.append(
            "Each part was tested against zero, one-sided, with that variance. A unique part also "
            f"had to stand out among {settings['null_draws']:,} {moves} of what its model added to "
            "the predictions; for a shared part, each of its models alone had to be above zero and "
            f"to stand out among its {moves}. The p is the largest of these."
        )
    text = " ".join(data_sentences(result)) + "\n\n" + " ".join(sentences)
    return Methods(text, sorted({source for source in cited if source}))


def _draw_parts(result: Result, areas: str | Sequence[str] | None = None) -> Figure:
    """A panel for each area, with a bar for each part and a dot for each subject."""
    table = result.tables["partition"]
    subjects = result.tables["subjects"]
    shown = chosen("area", areas, list(table["area"].unique()))
    names = list(result.record["models"])
    parts = subsets(tuple(range(len(names))))
    short_names = list(style.short_labels(names, 24).values())
    model_colours = list(style.colours(names).values())
    colours = [model_colours[part[0]] if len(part) == 1 else style.GREY for part in parts]

    height = 0.5 + 0.28 * len(parts)
    figure, axes = style.panels(len(shown), per_row=_AREAS_PER_ROW, height=height, sharey=True)
    for ax, area in zip(axes, shown, strict=True):
        if ax is not axes[0]:
            ax.sharex(axes[0])
        _draw_area(ax, table[table["area"] == area], subjects[subjects["area"] == area], colours)
        ax.set_title(area)
    axes[0].set_yticks(range(len(parts)), [part_name(part, short_names) for part in parts])
    axes[0].invert_yaxis()
    figure.supxlabel("Part of the held-out R²")
    return figure


def _draw_area(ax: Axes, rows: pd.DataFrame, subjects: pd.DataFrame, colours: list[str]) -> None:
    y = np.arange(len(rows))
    ax.barh(y, rows["score"], 0.7, color=colours, alpha=0.8)
    ax.hlines(y, rows["low"], rows["high"], color="black", linewidth=0.8)
    n_subjects = subjects["subject"].nunique()
    if n_subjects > 1:
        jitter = (pd.factorize(subjects["subject"])[0] + 0.5) / n_subjects - 0.5
        beside = pd.factorize(subjects["part"])[0] + 0.5 * jitter
        ax.plot(subjects["score"], beside, "o", ms=2, mfc="white", mec="black", mew=0.4)
    ax.axvline(0, color="black", linewidth=0.4)
