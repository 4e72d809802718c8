"""The kind of result that this task gives."""

from whatwhere.results.result import Result, Table


class Prediction(Result):
    """A run's step accuracy on held-out clips."""

    kind = "prediction"
    report = "whatwhere.probes.prediction.report"

    probe = Table()
