"""The result of `partition`."""

from whatwhere.results.result import Result, Table


class Partition(Result):
    """The held-out R² of two or three models together, in unique and shared parts."""

    kind = "partition"
    report = "whatwhere.comparison.partition.report"

    partition = Table()
    """For each area and part: its R², interval and one-sided p. The parts sum to the joint R²."""
    fits = Table()
    """For each area: the R² of each model alone and of each set of them, and the noise ceiling."""
    subjects = Table()
    """Each subject's parts."""
    layers = Table()
    """Each model's layer in each subject and area, and its R² alone."""
    units = Table()
    """Each unit's parts."""
