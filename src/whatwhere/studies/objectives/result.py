"""The kind of result that this task gives."""

from whatwhere.results.result import Result, Table


class ObjectiveComparison(Result):
    """Every seed of several runs, probed and scored."""

    kind = "objectives"
    report = "whatwhere.studies.objectives.report"

    seeds = Table()
    summary = Table()
    probe = Table()
    specialisation = Table()
    scores = Table()
    pathways = Table()
