"""What the methods paragraphs of a time course and of a searchlight have in common."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from whatwhere._utils import references
from whatwhere.comparison.reporting.text import data_sentences, is_contiguous, models_with_ties
from whatwhere.results.parts import Methods, in_words
from whatwhere.results.result import Result
from whatwhere.results.style import metric_label

_DISTANCES = {
    "correlation": (
        "Repeats were averaged, each unit and feature was centred across stimuli, and each pair of "
        "stimuli was compared by Pearson's correlation; ready-made matrices were used as given."
    ),
    "euclidean": "Repeats were averaged, and stimuli were compared by their Euclidean distance.",
    "crossnobis": (
        "Responses were compared by the Mahalanobis distance, cross-validated over runs or else "
        "repeats and with a shrunk noise covariance (Walther et al., 2016), and features by the "
        "squared Euclidean distance."
    ),
}


def rsa_sentences(result: Result) -> Iterator[str]:
    """Say how matrices were made and compared."""
    settings = result.record["settings"]
    yield _DISTANCES[settings["distance"]]
    subsets = ""
    if settings["subsets"] > 1:
        subsets = f", in {settings['subsets']} disjoint subsets of the stimuli"
    yield f"Matrices were compared by {metric_label(settings)} above the diagonal{subsets}."
    tied = models_with_ties(result)
    if tied:
        yield f"τ-b favours models with many ties ({in_words(tied)}) over others; τ-a does not."
    for group, members in settings["seeds"].items():
        yield f"The score of {group} is the mean over its seeds, {in_words(members)}."


def held_out_clause(settings: Mapping[str, Any]) -> str:
    split = "contiguous" if is_contiguous(settings) else "random"
    return (
        f"the layer was chosen on one {split} half of the stimuli and scored on the other, both "
        f"ways, over {settings['splits']} splits"
    )


def null_sentence(settings: Mapping[str, Any], place: str, family: str) -> str:
    """Say how each `place`, such as "window", was tested within its `family`."""
    if not settings["null_draws"]:
        return "No test against chance was made."
    if is_contiguous(settings):
        draws = "shifts of the model along the stimuli, without wrapping (Harris, 2020)"
    else:
        draws = "permutations of the stimuli, shared by all subjects"
    return (
        f"Each {place} was tested against chance, one-sided, by the highest Spearman correlation "
        f"that any layer had there without splitting the stimuli. This was compared with its "
        f"maximum over layers and {place}s in {settings['null_draws']:,} {draws}, which controls "
        f"the family-wise error for {family} (Nichols and Holmes, 2002)."
    )


def paragraphs(result: Result, sentences: Iterable[str], cited: Iterable[str]) -> Methods:
    """Put the data and the models before a task's `sentences`, and gather the references."""
    record = result.record
    settings = record["settings"]
    sources = [*cited, references.KRIEGESKORTE, *record["dataset"]["citations"]]
    sources += [model["citation"] for model in record["models"].values()]
    if settings["distance"] == "crossnobis":
        sources.append(references.WALTHER)
    if settings["null_draws"]:
        sources.append(references.NICHOLS)
        if is_contiguous(settings):
            sources.append(references.HARRIS)
    text = f"{' '.join(data_sentences(result))}\n\n{' '.join(sentences)}"
    return Methods(text, sorted({source for source in sources if source}))


def why_untested(settings: Mapping[str, Any]) -> str:
    """The end of a finding that has no p."""
    if settings["drift"]:
        return "but the order of trials could explain that"
    return "with no test against chance"
