"""The report on dorsal-like units."""

from collections.abc import Iterator

from whatwhere._utils import references
from whatwhere.comparison.streams.result import DorsalUnits
from whatwhere.results.parts import Methods, Section, in_words

_METHOD = (
    "Each unit of a model was predicted from {n_neurons} neurons of {ventral}, and from as many of "
    "{dorsal}, by least squares with {folds} contiguous folds. It is dorsal-like if its held-out "
    "error is smaller from {dorsal}."
)


def finding(result: DorsalUnits) -> str:
    settings = result.record["settings"]
    shares = in_words(
        f"{row.share:.0%} in {row.model} {row.pathway}" for row in result.summary.itertuples()
    )
    return (
        f"The share of units that {settings['dorsal']} predicts better than "
        f"{settings['ventral']} is {shares}."
    )


def sections(result: DorsalUnits) -> Iterator[Section]:
    yield Section("Dorsal-like units", methods(result).text, table=result.summary)


def methods(result: DorsalUnits) -> Methods:
    return Methods(_METHOD.format(**result.record["settings"]), [references.BAKHTIARI])
