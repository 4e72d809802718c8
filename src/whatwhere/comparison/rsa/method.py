"""Representational similarity analysis: its options, methods text and report section."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from whatwhere._utils import references
from whatwhere._utils.errors import require_known
from whatwhere._utils.vocabulary import BETWEEN_SUBJECTS, SPLIT_HALF
from whatwhere.comparison.method import Job, Method
from whatwhere.comparison.rsa.scorer import RSAScorer
from whatwhere.datasets.dataset import Dataset
from whatwhere.results.parts import Methods, Section
from whatwhere.results.result import Result
from whatwhere.stats.rank_correlation import METRICS


@dataclass(frozen=True)
class RSA(Method):
    """The rank correlation between a layer's similarity matrix and an area's."""

    name = "rsa"
    ratio_scale = "Pearson's r"

    metric: str = "tau-b"
    """The rank correlation: "tau-b", "tau-a" or "spearman"."""
    resample: str = "stimuli"
    """What the intervals generalise to, besides subjects: "stimuli" or "units"."""

    def __post_init__(self) -> None:
        require_known("metric", self.metric, METRICS)
        require_known("choice of what to resample", self.resample, ("stimuli", "units"))

    def prepare(self, dataset: Dataset, job: Job) -> RSAScorer:
        return RSAScorer(dataset, job, self.metric, self.resample)

    @classmethod
    def methods_text(cls, result: Result) -> Methods:
        # Imported late, with Matplotlib.
        from whatwhere.comparison.text import is_contiguous
        from whatwhere.results.style import METRIC_LABELS

        settings = result.record["settings"]
        subsets = ""
        if settings["subsets"] > 1:
            subsets = f", in {settings['subsets']} disjoint subsets of the stimuli"
        split = "contiguous" if is_contiguous(settings) else "random"
        text = (
            "For representational similarity analysis (Kriegeskorte et al., 2008), repeats were "
            "averaged, each unit and feature was centred across stimuli, and each pair of stimuli "
            "was compared by Pearson's correlation; matrices that came ready-made were used as "
            f"given. Matrices were compared by {METRIC_LABELS[settings['metric']]} over the "
            f"entries above the diagonal{subsets}. For each subject and area, the layer was chosen "
            f"on one {split} half of the stimuli and scored on the other, both ways, over "
            f"{settings['splits']} splits."
        )
        cited = [references.KRIEGESKORTE]

        ceiling_kinds = set(result.tables["summary"]["ceiling_kind"])
        if SPLIT_HALF in ceiling_kinds:
            text += (
                " The noise ceiling is the score expected of the true model, found from the "
                "agreement between random halves of the repeats with the Spearman-Brown correction."
            )
        if BETWEEN_SUBJECTS in ceiling_kinds:
            text += (
                " Without repeats, the ceiling is each subject's agreement with the mean ranks of "
                "the others, a lower bound (Nili et al., 2014)."
            )
            cited.append(references.NILI)
        return Methods(text, cited)

    @classmethod
    def sections(cls, result: Result) -> Iterator[Section]:
        # Imported late, with Matplotlib.
        from whatwhere.comparison import figures

        yield Section(
            "Similarity matrices",
            "The areas, then each model's best layer over all areas. Up to 200 stimuli, in the "
            "order of their ids.",
            ("matrices", partial(figures.matrices, result)),
        )
