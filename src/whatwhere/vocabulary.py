"""Words that stand in result tables, and that more than one package reads."""

NO_PATHWAYS = "main"
"""The pathway of every layer in a model that has no parallel ones."""
SHARED = "shared"
"""The pathway of a layer that lies outside the parallel ones, such as the stem."""

SPLIT_HALF = "split-half"
BETWEEN_SUBJECTS = "between subjects"
FROM_REPEATS = "explainable variance"

UNTRAINED = "untrained"
"""The model name of a probe's control."""

WORLD = "world"
"""The generated world, where a folder of data would stand."""
