"""The result of the specialisation probe."""

from whatwhere.results.result import Result, Table


class Specialisation(Result):
    """How far the pathways divide into shape and motion. Its figure is "specialisation"."""

    kind = "specialisation"
    report = "whatwhere.probes.specialisation.report"

    specialisation = Table()
    """For each model: its `shape_pathway` and `motion_pathway`, each one's lead in accuracy at that
    task, their mean (`index`) with its 95% interval, and the `outcome`: "split" or "no split"."""
    probe = Table()
    """For each model, pathway and `task` (shape or motion): the `accuracy` from 0 to 1, its 95%
    interval (`low`, `high`), and `chance`."""
