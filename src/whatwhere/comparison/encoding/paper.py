"""Encoding as Sarch et al. (2023) did it, for comparing with their figures."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from whatwhere._utils import references
from whatwhere._utils.arrays import BoolArray, FloatArray
from whatwhere.comparison.encoding.method import Encoding
from whatwhere.comparison.encoding.regression import Fit
from whatwhere.comparison.encoding.scorer import EncodingScorer
from whatwhere.comparison.method import Job
from whatwhere.datasets.dataset import Dataset
from whatwhere.results.parts import Methods
from whatwhere.results.result import Result
from whatwhere.results.tables import table_of


@dataclass(frozen=True)
class PaperEncoding(Encoding):
    """The choice of layer, the normalisation and the t-tests of Sarch et al. (2023)."""

    protocol = "paper"
    preface = "By the paper's protocol"
    held_out = False

    def prepare(self, dataset: Dataset, job: Job) -> PaperEncodingScorer:
        return PaperEncodingScorer(dataset, job)

    @classmethod
    def methods_text(cls, result: Result) -> Methods:
        return Methods(
            "We followed the protocol of Sarch et al. (2023): ridge regression from 1,000 "
            "principal components, tested on 15% of the stimuli, with each unit's R² divided by "
            "its noise ceiling. The best layer was chosen on the test stimuli, and models were "
            "compared by unadjusted paired t-tests across subjects.",
            [references.SARCH],
        )


class PaperEncodingScorer(EncodingScorer):
    """The usual fits, with the layer chosen on the test stimuli."""

    def _selection_scores(
        self, fits: Sequence[Fit], members: BoolArray, test_scores: FloatArray
    ) -> FloatArray:
        return test_scores

    def revise_tables(self, tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        """Normalise unit by unit, and put paired t-tests in place of our intervals and tests."""
        keys = ["model", "subject", "area"]
        units = tables["units"]
        units = units.assign(normalized=units["r2"] / units["ceiling"])
        by_subject = units.groupby(keys)["normalized"].mean()
        subjects = tables["subjects"].drop(columns="normalized").join(by_subject, on=keys)

        by_area = subjects.groupby(["model", "area"])["normalized"].mean()
        summary = tables["summary"].assign(low=np.nan, high=np.nan, p=np.nan)
        summary["normalized"] = by_area[pd.MultiIndex.from_frame(summary[["model", "area"]])].array

        untested = dict.fromkeys(("low", "high", "p", "p_adjusted"), np.nan)
        return tables | {
            "summary": summary,
            "subjects": subjects,
            "contrasts": _paired_t_tests(subjects),
            "interactions": tables["interactions"].assign(**untested),
        }


def _paired_t_tests(subjects: pd.DataFrame) -> pd.DataFrame:
    """Compare every two models in each area, across subjects, with no adjustment."""
    from scipy.stats import ttest_rel

    rows = []
    for area, in_area in subjects.groupby("area", sort=False):
        column = "normalized" if in_area["normalized"].notna().all() else "score"
        values = in_area.pivot(index="subject", columns="model", values=column)
        for a, b in itertools.combinations(in_area["model"].unique(), 2):
            differences = values[a] - values[b]
            row = {"area": area, "model_a": a, "model_b": b, "difference": differences.mean()}
            if len(values) > 1 and differences.std() > 0:
                test = ttest_rel(values[a], values[b])
                low, high = test.confidence_interval()
                row |= {"low": low, "high": high, "p": test.pvalue}
            rows.append(row)
    return table_of(rows, "area model_a model_b", "difference low high p p_adjusted")
