"""Centred kernel alignment: its methods text and report section."""

from collections.abc import Iterator
from dataclasses import dataclass

from whatwhere._utils import references
from whatwhere._utils.errors import InputError
from whatwhere.comparison.cka.scorer import CKAScorer
from whatwhere.comparison.method import Job, Method
from whatwhere.comparison.rsa import text
from whatwhere.datasets.dataset import Dataset
from whatwhere.results.parts import Methods, Section
from whatwhere.results.result import Result
from whatwhere.stats import alignment


@dataclass(frozen=True)
class CKA(Method):
    """Linear centred kernel alignment between a layer and an area, with the unbiased estimator."""

    name = "cka"

    metric: str = alignment.CKA
    """The only choice."""

    def __post_init__(self) -> None:
        if self.metric != alignment.CKA:
            raise InputError(f"CKA is its own metric, not {self.metric}; leave the metric out.")

    def prepare(self, dataset: Dataset, job: Job) -> CKAScorer:
        return CKAScorer(dataset, job)

    @classmethod
    def methods_text(cls, result: Result) -> Methods:
        settings = result.record["settings"]
        parts = [
            Methods(
                "Repeats were averaged, and each layer was compared with each area by linear "
                "centred kernel alignment (CKA; Kornblith et al., 2019), with the unbiased "
                "estimator of the Hilbert-Schmidt independence criterion (Song et al., 2012; "
                f"Murphy et al., 2024){text.in_subsets(settings)}.",
                [references.KORNBLITH, references.SONG, references.MURPHY],
            )
        ]
        if settings.get("ready_kernels"):
            parts.append(Methods("Matrices that came ready-made were used as the kernels."))
        if settings.get("partial"):
            regression = (
                "The centred Gram matrices of the layer and of the area were each regressed "
                "linearly on those of the given models, and the score is the CKA of the residuals."
            )
            parts.append(text.given_text(regression, settings))
        return text.joined([*parts, text.design_text(result), text.ceiling_text(result)])

    @classmethod
    def sections(cls, result: Result) -> Iterator[Section]:
        yield text.matrices_section(result, "Squared Euclidean distances, nearest brightest.")
