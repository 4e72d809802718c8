"""The results of the analyses that ask whether a model has a ventral and a dorsal stream."""

from whatwhere.results.result import Result, Table


class DorsalUnits(Result):
    """The share of a model's units that a dorsal area predicts better than a ventral one."""

    kind = "units"
    report = "whatwhere.comparison.streams.units_report"

    summary = Table()
    """For each model and pathway: its number of `units`, and the `share` that are dorsal-like."""
    layers = Table()
    """As `summary`, for each layer."""


class SeedSplits(Result):
    """Which seeds split into two streams."""

    kind = "seeds"
    report = "whatwhere.comparison.streams.seeds_report"

    summary = Table()
    """For each model: its `outcome` ("split", "ventral" or "dorsal"), its best pathway for each
    area with that pathway's `v_score` or `d_score`, and the run's last `top3` accuracy."""


class ScoresOverTraining(Result):
    """Scores in two areas over a run's snapshots. Its figure is "training"."""

    kind = "training"
    report = "whatwhere.comparison.streams.training_report"

    summary = Table()
    """For each run: its number of `snapshots`, and the `correlation` between the two areas' changes
    in score from one snapshot to the next."""
    curves = Table()
    """For each run and `step`: the score in the `ventral` and in the `dorsal` area."""
