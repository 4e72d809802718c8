"""The report of a comparison."""

from collections.abc import Iterator

from whatwhere._utils.vocabulary import BETWEEN_SUBJECTS
from whatwhere.comparison import figures
from whatwhere.comparison.method import method_of
from whatwhere.comparison.text import finding, methods
from whatwhere.results.parts import Section
from whatwhere.results.result import Result

__all__ = ["finding", "methods", "sections"]

_SUMMARY_COLUMNS = [
    "model",
    "area",
    "layer",
    "score",
    "low",
    "high",
    "ceiling",
    "normalized",
    "p",
    "hierarchy_index",
]


def sections(result: Result) -> Iterator[Section]:
    """The sections of every comparison, and then those of its method."""
    yield Section(
        "Score against depth",
        "Every layer, averaged over subjects. A model with one layer is a level line. The highest "
        "point of a curve flatters a model with many layers.",
        figure=("depth", lambda: figures.by_depth(result)),
    )
    yield Section(
        "Models side by side",
        _summary_caption(result),
        figure=("models", lambda: figures.side_by_side(result)),
        table=result.summary[_SUMMARY_COLUMNS],
    )
    yield Section(
        "Dorsal against ventral",
        "A lead is (A \N{MINUS SIGN} B) / (A + B). A positive difference means that A does better, "
        "relative to B, in dorsal than in ventral areas.",
        table=result.interactions,
    )
    yield Section(
        "Model against model",
        "The first model's score less the second's, on the same stimuli and subjects.",
        table=result.contrasts,
    )
    yield Section(
        "Each pathway",
        "Scores with the layer chosen inside one pathway.",
        table=result.pathways.drop(columns="metric"),
    )
    yield from method_of(result).sections(result)


def _summary_caption(result: Result) -> str:
    if method_of(result).held_out:
        sentences = [
            "Each score comes from stimuli that had no part in choosing the layer.",
            "Lines are 95% intervals, and p is against chance.",
        ]
    else:
        sentences = ["Each score is the best layer's, chosen on the same data."]
    sentences.append(
        "The hierarchy index is the depth of the best layer as a share of its pathway."
    )
    if (result.summary["ceiling_kind"] == BETWEEN_SUBJECTS).any():
        sentences.append(
            "The ceiling compares each subject with the others, so it is a lower bound."
        )
    return " ".join(sentences)
