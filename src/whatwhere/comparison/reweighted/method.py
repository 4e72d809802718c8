"""Reweighted RSA: its options, methods text and report section."""

from collections.abc import Iterator
from dataclasses import dataclass

from whatwhere._utils import references
from whatwhere._utils.errors import InputError, require_known
from whatwhere.comparison.method import Job, Method, Scorer
from whatwhere.comparison.rsa import text
from whatwhere.comparison.rsa.method import RSA
from whatwhere.datasets.dataset import Dataset
from whatwhere.results.parts import Methods, Section
from whatwhere.results.result import Result
from whatwhere.stats.distance import CORRELATION, CROSSNOBIS, DISTANCES
from whatwhere.stats.rank_correlation import METRICS


@dataclass(frozen=True)
class ReweightedRSA(Method):
    """RSA between measured responses and those that an encoder predicts, on held-out stimuli."""

    name = "reweighted-rsa"
    ratio_scale = RSA.ratio_scale

    metric: str = "tau-b"
    """The rank correlation: "tau-b", "tau-a" or "spearman"."""
    distance: str = CORRELATION
    """Of both matrices: "correlation" or "euclidean"."""

    def __post_init__(self) -> None:
        require_known("metric", self.metric, METRICS)
        require_known("distance", self.distance, DISTANCES)
        if self.distance == CROSSNOBIS:
            raise InputError(
                "Reweighted RSA compares predicted with measured means, which have no crossnobis "
                "distance. Use the distance 'correlation' or 'euclidean', or the method 'rsa'."
            )

    def prepare(self, dataset: Dataset, job: Job) -> Scorer:
        # Imported late: the report of a stored result needs no solver.
        from whatwhere.comparison.reweighted.scorer import ReweightedScorer

        return ReweightedScorer(dataset, job, self.metric, self.distance)

    @classmethod
    def methods_text(cls, result: Result) -> Methods:
        # Imported late, with Matplotlib.
        from whatwhere.comparison.reporting.text import is_contiguous

        settings = result.record["settings"]
        which = "the last" if is_contiguous(settings) else "a random"
        fit = Methods(
            "For reweighted representational similarity analysis (Conwell et al., 2024), "
            f"{which} {settings['test_share']:.0%} of the stimuli were set aside for testing. On "
            f"the rest, each layer was reduced to at most {settings['components']:,} principal "
            "components, and a ridge regression was fitted to each unit, with its penalty chosen "
            f"by {settings['folds']}-fold cross-validation. All that follows was done on the test "
            "stimuli alone, with the predicted responses as the layer's features. The "
            "variance of a score includes that between fits to halves of the training stimuli.",
            [references.CONWELL],
        )
        parts = [fit, *RSA.matrices_text(result)]
        if result.tables["interactions"]["p"].notna().any():
            parts.append(
                Methods(
                    "Since noise also worsens a fit, an interaction had to hold both for this score "
                    "and for the covariance of the responses with predictions made under one "
                    "penalty for all units."
                )
            )
        return text.joined(parts)

    @classmethod
    def sections(cls, result: Result) -> Iterator[Section]:
        remark = "These are test stimuli, and the models' are predictions for the first area."
        yield text.matrices_section(result, remark)
