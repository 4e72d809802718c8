"""The result of the tuning probe."""

from whatwhere.results.result import Result, Table

DIRECTION_SELECTIVE = 0.5
"""The `dsi_peak` above which a unit is direction selective: three times its opposite's response."""


class Tuning(Result):
    """The tuning of each channel's middle unit. Its figures are "selectivity" and "curves".

    ``arrays["curves"]`` is (n_units, 2, 12): for each row of `units`, the responses to gratings and
    to plaids that move toward 0°, 30° and so on.
    """

    kind = "tuning"
    report = "whatwhere.probes.tuning.report"

    probe = Table()
    """For each model and layer: how many units there are and how many are silent; of the others,
    the median `osi` and `dsi`, and the shares that are direction selective, and also pattern or
    component cells."""
    units = Table()
    """For each unit that responds to gratings: `osi`, `dsi`, `preferred_direction` (degrees
    anticlockwise from rightward), `pattern_index`, and the manual's other indices."""
