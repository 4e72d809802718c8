"""Which of a result's notes a reader must see before any number."""

import re

from whatwhere.results.result import Result

# Stored results hold their notes as plain sentences, so the words are all there is to go by.
_BEARS_ON_THE_ANSWER = re.compile(
    r" is left out:|^Left out,|no unit left in"  # a whole subject, area or analysis
    r"|(?<!interaction is )left empty|withheld|only the scores of single layers"
    r"| failed\b"
    r"|order of trials, not tuning|scored as one movie|chosen on the data"
    r"|say nothing about brains|answers are shuffled|misaligned|differ in their number of repeats"
)


def split_notes(result: Result) -> tuple[list[str], list[str]]:
    """Give the notes to highlight, with any `cautions` of the result's report, and the others."""
    highlighted = [note for note in result.notes if _BEARS_ON_THE_ANSWER.search(note)]
    if result.report and hasattr(result.report_module(), "cautions"):
        highlighted = list(dict.fromkeys([*result.report_module().cautions(result), *highlighted]))
    return highlighted, [note for note in result.notes if note not in highlighted]
