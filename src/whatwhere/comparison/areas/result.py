"""The kind of result that this task gives."""

from whatwhere.results.result import Result, Table


class AreaComparison(Result):
    """Area against area."""

    kind = "areas"
    report = "whatwhere.comparison.areas.report"

    summary = Table()
    similarity = Table()
