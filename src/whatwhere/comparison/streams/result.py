"""The kind of result that this task gives."""

from whatwhere.results.result import Result, Table


class DorsalUnits(Result):
    """The share of dorsal-like units."""

    kind = "units"
    report = "whatwhere.comparison.streams.report"

    summary = Table()
    layers = Table()


class SeedSplits(Result):
    """Which seeds split into two streams."""

    kind = "seeds"
    report = "whatwhere.comparison.streams.report"

    summary = Table()


class ScoresOverTraining(Result):
    """Scores in two areas over a run's snapshots."""

    kind = "training"
    report = "whatwhere.comparison.streams.report"

    summary = Table()
    curves = Table()
