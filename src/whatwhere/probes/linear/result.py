"""The kind of result that this task gives."""

from whatwhere.results.result import Result, Table


class LinearProbe(Result):
    """What a linear classifier reads from each pathway."""

    kind = "probe"
    report = "whatwhere.probes.linear.report"

    probe = Table()
    curves = Table()
