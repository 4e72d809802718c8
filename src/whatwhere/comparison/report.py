"""The report of a comparison."""

import functools
from collections.abc import Iterator

from whatwhere._utils.vocabulary import BETWEEN_SUBJECTS
from whatwhere.comparison import figures, maps
from whatwhere.comparison.text import finding, methods
from whatwhere.results.parts import Section
from whatwhere.results.result import Result

__all__ = ["finding", "methods", "sections"]


def sections(result: Result) -> Iterator[Section]:
    tables = result.tables
    yield Section(
        "Score against depth",
        "Every layer, averaged over subjects. A model with one layer is a level line. The highest "
        "point of a curve flatters a model with many layers.",
        ("depth", figures.by_depth(result)),
    )
    columns = [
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
    between = (tables["summary"]["ceiling_kind"] == BETWEEN_SUBJECTS).any()
    how = (
        "Each score is the best layer's, chosen on the same data."
        if result.record["settings"]["protocol"] == "paper"
        else "Each score comes from stimuli that had no part in choosing the layer. Lines are "
        "95% intervals, and p is against chance."
    )
    yield Section(
        "Models side by side",
        f"{how} The hierarchy index is the depth of the best layer as a share of its pathway."
        + " The ceiling compares each subject with the others, so it is a lower bound."
        * bool(between),
        ("models", figures.side_by_side(result)),
        tables["summary"][columns],
    )
    yield Section(
        "Dorsal against ventral",
        "A lead is (A \N{MINUS SIGN} B) / (A + B). A positive difference means that A does better, "
        "relative to B, in dorsal than in ventral areas.",
        table=tables["interactions"],
    )
    yield Section(
        "Model against model",
        "The first model's score less the second's, on the same stimuli and subjects.",
        table=tables["contrasts"],
    )
    yield Section(
        "Each pathway",
        "Scores with the layer chosen inside one pathway.",
        table=tables["pathways"].drop(columns="metric"),
    )
    if any(name.startswith("space/") for name in result.arrays):
        yield Section(
            "Regions",
            "The streams, as the data set draws them.",
            ("regions", maps.regions(result)),
        )
        caption, figure = maps.figure(result)
        yield Section(
            "Maps", caption, ("maps", figure), write=functools.partial(maps.write_files, result)
        )
    if any(name.startswith("matrix/") for name in result.arrays):
        yield Section(
            "Similarity matrices",
            "The areas, then each model's best layer over all areas. Up to 200 stimuli, in the "
            "order of their ids.",
            ("matrices", figures.matrices(result)),
        )
