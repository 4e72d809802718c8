"""The result of `areas`."""

from whatwhere.results.result import Result, Table


class AreaComparison(Result):
    """Area against area."""

    kind = "areas"
    report = "whatwhere.comparison.areas.report"

    summary = Table()
    """For each area: its stream, noise ceiling, V- and D-score, and stated place in the hierarchy."""
    similarity = Table()
    """For each pair of areas: their agreement on the same trials, across repeats and subjects."""
