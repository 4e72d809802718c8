"""The result of comparing objectives."""

from whatwhere.results.result import Result, Table


class ObjectiveComparison(Result):
    """Every seed of several runs, probed and scored. Its figure is "seeds"."""

    kind = "objectives"
    report = "whatwhere.studies.objectives.report"

    seeds = Table()
    """For each `run` and `seed`: step accuracy, the accuracies at dots and shapes, the
    specialisation `index` with its interval and `outcome`, and the mean score in each stream."""
    summary = Table()
    """For each `run` and `measure`: the mean over seeds (`value`), and its 95% t interval."""
    probe = Table()
    """Each model's accuracy at prediction, and each pathway's at motion and shape."""
    specialisation = Table()
    """Each pathway's accuracy at shape in unseen directions, and at direction of unseen shapes."""
    scores = Table()
    """Each model's held-out score in each area, as in a comparison's `summary`."""
    pathways = Table()
    """As `scores`, with the layer chosen inside one pathway."""
