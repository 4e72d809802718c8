"""The report of a kept encoder: that of its comparison, and how it was fitted again."""

from whatwhere.comparison.reporting import report
from whatwhere.comparison.reporting.report import cautions, finding, overview, sections
from whatwhere.results.parts import Methods
from whatwhere.results.result import Result

__all__ = ["cautions", "finding", "methods", "overview", "sections"]


def methods(result: Result) -> Methods:
    scoring = report.methods(result)
    refit = (
        "For predicting the responses to new stimuli, the principal components, the penalties and "
        "the weights of the chosen layers were then fitted again, in the same way, on all stimuli. "
        "The scores are those of the fit before, on stimuli that it had not seen."
    )
    return Methods(f"{scoring.text}\n\n{refit}", scoring.references)
