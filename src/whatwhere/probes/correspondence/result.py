"""The result of the correspondence probe."""

from whatwhere.results.result import Result, Table


class Correspondence(Result):
    """How often a GRNN finds the same point in two views. Its figures are "example" and "memory"."""

    kind = "correspondence"
    report = "whatwhere.probes.correspondence.report"

    probe = Table()
    """On points that both views see: the `accuracy` from 0 to 1, its 95% interval (`low`, `high`)
    and `chance`, for the model, the untrained network, colour and position."""
    curves = Table()
    """As `probe`, for the two networks with `x` views remembered, on all points in the grid."""
