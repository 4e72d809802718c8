"""The result of a linear probe."""

from whatwhere.results.result import Result, Table


class LinearProbe(Result):
    """What a linear classifier reads from each pathway. Its figure is "probe"."""

    kind = "probe"
    report = "whatwhere.probes.linear.report"

    probe = Table()
    """For each model and pathway: the last layer's held-out `accuracy` from 0 to 1, its 95%
    interval (`low`, `high`), and `chance`."""
    curves = Table()
    """As `probe`, at each `x` of each `curve`: depth (from 1), and for dots also coherence (%) and
    duration (frames)."""
