"""Words that stand in result tables, and that more than one package reads."""

NO_PATHWAYS = "main"
"""The pathway of every layer in a model that has no parallel ones."""
SHARED = "shared"
"""The pathway of a layer that lies outside the parallel ones, such as the stem."""

SPLIT_HALF = "split-half"
BETWEEN_SUBJECTS = "between subjects"
HALVES = "agreement of halves"
FROM_REPEATS = "explainable variance"

UNTRAINED = "untrained"
"""The model name of a probe's control."""

WORLD = "world"
"""The generated world, where a folder of data would stand."""

STREAM_REGIONS = {
    "early": "early",
    "midventral": "ventral",
    "midlateral": "lateral",
    "midparietal": "dorsal",
    "ventral": "ventral",
    "lateral": "lateral",
    "parietal": "dorsal",
}
"""The seven human regions, in the order of their numbers on maps, and the stream of each.

Smaller regions lie inside these, and are given no stream, so that none counts twice.
"""
