"""Representational similarity analysis: its options, methods text and report section."""

from collections.abc import Iterator
from dataclasses import dataclass

from whatwhere._utils import references
from whatwhere._utils.errors import InputError, require_known
from whatwhere.comparison.method import Job, Method
from whatwhere.comparison.rsa import text
from whatwhere.comparison.rsa.brain_matrices import require_responses
from whatwhere.comparison.rsa.scorer import RSAScorer
from whatwhere.datasets.dataset import Dataset
from whatwhere.results.parts import Methods, Section
from whatwhere.results.result import Result
from whatwhere.stats.distance import CORRELATION, CROSSNOBIS, DISTANCES
from whatwhere.stats.rank_correlation import METRICS


@dataclass(frozen=True)
class RSA(Method):
    """The rank correlation between a layer's similarity matrix and an area's."""

    name = "rsa"
    ratio_scale = "Pearson's r"

    metric: str = "tau-b"
    """The rank correlation: "tau-b", "tau-a" or "spearman". Beyond given models, it is Spearman's."""
    resample: str = "stimuli"
    """What the intervals generalise to, besides subjects: "stimuli" or "units"."""
    distance: str = CORRELATION
    """Of the brain's matrix: "correlation", "euclidean" or "crossnobis"."""

    def __post_init__(self) -> None:
        require_known("metric", self.metric, METRICS)
        require_known("choice of what to resample", self.resample, ("stimuli", "units"))
        require_known("distance", self.distance, DISTANCES)
        if self.resample == "units" and self.distance == CROSSNOBIS:
            raise InputError(
                "Crossnobis weighs all units together, so they cannot be resampled. Leave "
                "`resample` out, or use the distance 'euclidean'."
            )

    def prepare(self, dataset: Dataset, job: Job) -> RSAScorer:
        require_responses(dataset, self.distance)
        if not job.given:
            return RSAScorer(dataset, job, self.metric, self.resample, self.distance)
        if self.resample == "units":
            raise InputError(
                "What a model adds to given ones is tested over stimuli, not units. Leave "
                "`resample` out."
            )
        scorer = RSAScorer(dataset, job, "spearman", self.resample, self.distance)
        scorer.settings["metric_label"] = "partial Spearman's \N{GREEK SMALL LETTER RHO}"
        if self.metric != "spearman":
            scorer.notes.append(
                f"Beyond given models the score is a partial Spearman correlation, not {self.metric}."
            )
        return scorer

    @classmethod
    def methods_text(cls, result: Result) -> Methods:
        opening = Methods(
            "We used representational similarity analysis (Kriegeskorte et al., 2008).",
            [references.KRIEGESKORTE],
        )
        return text.joined([opening, *cls.matrices_text(result)])

    @classmethod
    def matrices_text(cls, result: Result) -> Iterator[Methods]:
        """Say how matrices were made and compared, and how the layer was chosen."""
        # Imported late, with Matplotlib.
        from whatwhere.results.style import METRIC_LABELS

        settings = result.record["settings"]
        distance = settings.get("distance", CORRELATION)
        yield text.distance_text(distance, settings.get("crossnobis_folds", ()))
        if distance == CROSSNOBIS:
            yield Methods("A layer's features were compared by the squared Euclidean distance.")
        entries = f"the entries above the diagonal{text.in_subsets(settings)}"
        if settings.get("partial"):
            noisy = ", and on their correlations as noise would lower them"
            yield text.given_text(
                f"The score is a partial Spearman correlation over {entries}: the ranks of the "
                "layer's and of the area's were each regressed on smooth functions (cubic splines, "
                "where pairs were enough) of the given models' similarities"
                f"{noisy if distance == CORRELATION else ''}, and the residuals were correlated.",
                settings,
            )
        else:
            metric = METRIC_LABELS[settings["metric"]]
            yield Methods(f"Matrices were compared by {metric} over {entries}.")
        yield text.design_text(result)
        yield text.ceiling_text(result)

    @classmethod
    def sections(cls, result: Result) -> Iterator[Section]:
        yield text.matrices_section(result)
