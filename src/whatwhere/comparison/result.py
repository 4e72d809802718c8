"""The result of `compare`."""

from whatwhere.results.result import Result, Table


class Comparison(Result):
    """Models against the areas of a data set."""

    kind = "compare"
    report = "whatwhere.comparison.reporting.report"

    summary = Table()
    """For each model and area: the held-out score, its interval, p and the ceiling."""
    scores = Table()
    """Each layer's score in each subject and area, on all stimuli."""
    subjects = Table()
    """Each subject's held-out score and ceiling."""
    pathways = Table()
    """As `summary`, with the layer chosen inside one pathway."""
    contrasts = Table()
    """The difference between two models in each area."""
    interactions = Table()
    """Whether one model's lead over another differs between the streams."""
    layers = Table()
    """Each layer's mean over subjects, on all stimuli, with its interval."""
    twins = Table()
    """With controls: each network's score less that of its untrained twin."""
    seeds = Table()
    """With groups: each member's score."""
    units = Table()
    """For encoding: each unit's score under the chosen layer."""
