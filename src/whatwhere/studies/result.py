"""The result of a whole study."""

from whatwhere.results.result import Result, Table


class StudyResult(Result):
    """The finding of each analysis. The analyses are stored as separate results."""

    kind = "study"

    findings = Table()

    @property
    def finding(self) -> str:
        """The study's title."""
        title = str(self.record["dataset"]["name"])
        return f"{title}, on simulated data" if self.simulated else title
