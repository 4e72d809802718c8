"""Encoding models: their options, methods text and report sections."""

from collections.abc import Iterator
from dataclasses import dataclass

from whatwhere._utils import references
from whatwhere._utils.errors import InputError
from whatwhere.comparison.encoding.given import GivenScorer
from whatwhere.comparison.encoding.scorer import EncodingScorer
from whatwhere.comparison.method import Job, Method
from whatwhere.datasets.dataset import Dataset
from whatwhere.results.parts import Methods, Section
from whatwhere.results.result import Result

BANDED_RIDGE = (
    "banded ridge regression, with a cross-validated penalty for each model and unit (Dupré la Tour "
    "et al., 2022)"
)


@dataclass(frozen=True)
class Encoding(Method):
    """Ridge regression from a layer's principal components to each unit."""

    name = "encoding"
    plots_normalized = True

    metric: str = "r2"
    """The only choice: the share of a unit's variance on the test stimuli that is explained."""

    def __post_init__(self) -> None:
        if self.metric != EncodingScorer.metric:
            raise InputError(f"Encoding is scored by r2, not {self.metric}; leave the metric out.")

    def prepare(self, dataset: Dataset, job: Job) -> EncodingScorer:
        return GivenScorer(dataset, job) if job.given else EncodingScorer(dataset, job)

    @classmethod
    def methods_text(cls, result: Result) -> Methods:
        # Imported late, with Matplotlib.
        from whatwhere.comparison.reporting.text import is_contiguous

        settings = result.record["settings"]
        which = "the last" if is_contiguous(settings) else "a random"
        text = (
            f"For encoding models (Naselaris et al., 2011), repeats were averaged, and {which} "
            f"{settings['test_share']:.0%} of the stimuli were set aside for testing. On the rest, "
            f"each layer was reduced to at most {settings['components']:,} principal components, "
            "and a ridge regression with an intercept was fitted to each unit, with one of "
            f"{settings['penalties']} penalties chosen by {settings['folds']}-fold "
            "cross-validation. The same cross-validation chose the layer for each subject and "
            "area, and the score is the area's mean R² on the test stimuli."
        )
        cited = [references.NASELARIS]
        tables = result.tables.values()
        if "given" in result.tables:
            text += (
                " Each given model was taken at the layer that this chose for it alone. Every layer "
                f"of the other models was then fitted together with them by {BANDED_RIDGE}. Its "
                "score is that fit's R² less the R² of the given models, and a model's layer is the "
                "one that added most in the cross-validation. Since permuting a model's stimuli is "
                "no null for what it adds, only its addition to the predictions was moved against "
                "the given models' residuals, and p is the larger of that test's and of a one-sided "
                "t-test against the variance over half-samples."
            )
            cited.append(references.DUPRE_LA_TOUR)
        if any("ceiling" in table and table["ceiling"].notna().any() for table in tables):
            text += (
                " A unit's noise ceiling is the share of its variance that is signal (Allen et "
                f"al., 2022); units below {settings['min_ceiling']:.0%} were left out"
            )
            if "summary" in result.tables:
                text += ", and the noise-corrected score is the mean R² over the mean ceiling"
            text += "."
            cited.append(references.ALLEN_NSD)
        return Methods(text, cited)

    @classmethod
    def sections(cls, result: Result) -> Iterator[Section]:
        # Imported late, with Matplotlib.
        from whatwhere.comparison.brain_maps import maps

        if "given" in result.tables:
            yield Section(
                "The given models",
                "The layer of each given model, and its R² alone. Every other score is what a "
                "model adds to these.",
                table=result.tables["given"],
            )
        yield from maps.sections(result)
