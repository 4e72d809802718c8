"""The result of `check`."""

from whatwhere.results.result import Result, Table


class Checked(Result):
    """What `check` found. Its `notes` say what was read from where, and what looks wrong."""

    kind = "check"
    report = "whatwhere.comparison.checking.report"

    table = Table()
    """For each subject and area: stimuli, units, repeats, and the `reliability`, which is tau-b
    between halves of the repeats. Without repeats, the `agreement` with the other subjects."""
    trials = Table()
    """For each subject's `trial`, from 1: its `stimulus`, that one's `number`, and its `onset`."""
    time_course = Table()
    """For each subject, area and `time`: the mean `response`, and single trials' `reliability`."""

    @property
    def faults(self) -> list[str]:
        """Stimuli that cannot be read."""
        return list(self.record["faults"])

    @property
    def doubts(self) -> list[str]:
        """Those of the `notes` that say where the data look misaligned, or unreliable."""
        return list(self.record["doubts"])
