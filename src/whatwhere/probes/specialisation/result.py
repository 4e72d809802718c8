"""The kind of result that this task gives."""

from whatwhere.results.result import Result, Table


class Specialisation(Result):
    """How far the pathways divide into shape and motion."""

    kind = "specialisation"
    report = "whatwhere.probes.specialisation.report"

    specialisation = Table()
    probe = Table()
