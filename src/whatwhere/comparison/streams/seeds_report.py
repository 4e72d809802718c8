"""The report on which seeds split into two streams."""

from collections import Counter
from collections.abc import Iterator

from whatwhere._utils import references
from whatwhere.comparison.streams.result import SeedSplits
from whatwhere.results.parts import Methods, Section

_METHOD = (
    "A seed splits if its best pathway for {ventral} is not its best for {dorsal}; if not, it is "
    "named after the area in which it scores higher. A pathway's V-score is its score in {ventral} "
    "over the sum of its scores in both areas, and its D-score is one minus that."
)


def finding(result: SeedSplits) -> str:
    outcomes = Counter(result.summary["outcome"])
    return (
        f"Of {outcomes.total()} seeds, {outcomes['split']} split, {outcomes['dorsal']} lean dorsal "
        f"and {outcomes['ventral']} ventral."
    )


def sections(result: SeedSplits) -> Iterator[Section]:
    yield Section("Seeds", methods(result).text, table=result.summary)


def methods(result: SeedSplits) -> Methods:
    return Methods(_METHOD.format(**result.record["settings"]), [references.BAKHTIARI])
