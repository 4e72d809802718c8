"""The kind of result that this task gives."""

from whatwhere.results.result import Result, Table


class StudyResult(Result):
    """A whole study. Its analyses are results of their own."""

    kind = "study"

    findings = Table()

    @property
    def finding(self) -> str:
        return str(self.record["dataset"]["name"]) + (
            ", on simulated data" if self.simulated else ""
        )
