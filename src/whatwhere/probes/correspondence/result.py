"""The kind of result that this task gives."""

from whatwhere.results.result import Result, Table


class Correspondence(Result):
    """How often a GRNN finds the same point in two views."""

    kind = "correspondence"
    report = "whatwhere.probes.correspondence.report"

    probe = Table()
    curves = Table()
