"""The two papers' own scoring, for comparing with their figures.

Both choose the best layer on the data that it is scored on, which favours models with many layers.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest
from whatwhere._utils.arrays import FloatArray, generator
from whatwhere._utils.errors import InputError
from whatwhere._utils.vocabulary import HALVES
from whatwhere.comparison.encoding.scorer import Encoding, Fit
from whatwhere.comparison.rsa.brain_matrices import SubjectArea
from whatwhere.comparison.rsa.scorer import RSA
from whatwhere.comparison.scores import AreaFacts, ModelScores
from whatwhere.datasets.dataset import responses_digest
from whatwhere.features.source import FeatureSource
from whatwhere.models.model import Features, Model
from whatwhere.models.networks.pathways import PathwayNetwork
from whatwhere.results.tables import table_of
from whatwhere.stats import ceiling
from whatwhere.stats.held_out import HeldOut
from whatwhere.stats.inference import Estimate, Sampling
from whatwhere.stats.rank_correlation import rank_correlation
from whatwhere.stats.repeats import mean_by_stimulus, split_repeats
from whatwhere.stats.similarity import above_diagonal, similarity_matrix

NOTE = (
    "This is the paper's own protocol. Each model's best layer is chosen on the data that it is "
    "scored on, which favours models with many layers."
)


def as_the_authors_show(model: Model | Features) -> Model | Features:
    """The inputs and layers of Bakhtiari et al. (2021)."""
    if isinstance(model, Features) or model.depth:
        return model
    model = replace(model, sampling="even", **model.paper_input)
    if model.kind == "image":
        return replace(model, first_frame=True, z_score=True)
    if isinstance(model.module, PathwayNetwork):
        model = replace(model, layers=["stem.conv", "stem", "path*.conv[123]"])
    return model


def _uncentred(responses: FloatArray) -> FloatArray:
    """Pearson's r between stimuli. pandas allows for gaps, but is slower."""
    if np.isnan(responses).any() or not np.ptp(responses, axis=1).all():
        return pd.DataFrame(responses.T).corr().to_numpy()
    return np.corrcoef(responses)


class PaperRSA(RSA):
    """The mean of a random half of the repeats is scored, over the halves' own agreement."""

    variant = "paper"

    def _draws(self, site: SubjectArea) -> tuple[FloatArray, FloatArray]:
        """Made once for all models, but not all held at once."""
        recording = self._brain.recording(site)
        trials = (
            [responses_digest(recording.responses), recording.stimulus, site.units]
            if recording
            else []
        )
        key = digest("halves-1", *trials, site.parts[0].similarity, self.metric, self._seed)
        found = Cache().arrays(key, lambda: dict(zip("ab", self._draw(site), strict=True)))
        return found["a"], found["b"]

    def _draw(self, site: SubjectArea) -> tuple[FloatArray, FloatArray]:
        """(n_draws, n_pairs) matrices, and each draw's agreement without centring; NaN without repeats."""
        recording, part = self._brain.recording(site), site.parts[0]
        if (
            recording is None
            or site.units is None
            or np.bincount(recording.stimulus[recording.stimulus >= 0])[
                np.flatnonzero(part.present)
            ].min()
            < 2
        ):
            return above_diagonal(part.similarity)[None], np.full(1, np.nan)
        responses, rng, matrices, agreement = (
            recording.responses[:, site.units],
            generator(self._seed, "halves"),
            [],
            [],
        )
        for _ in range(ceiling.N_DRAWS):
            halves = [
                mean_by_stimulus(responses, half, len(part.present))[part.present]
                for half in split_repeats(recording.stimulus, rng)
            ]
            matrices.append(above_diagonal(similarity_matrix(halves[0])))
            a, b = map(_uncentred, halves)
            agreement.append(ceiling.matrix_agreement(a, b, self.metric))
        return np.nan_to_num(np.stack(matrices)), np.array(agreement)

    def _facts(self, area: str) -> AreaFacts:
        if len(self._brain.subsets) > 1:
            raise InputError("The paper's protocol is for at most 1,000 stimuli.")
        sites = [site for site in self._brain.sites if site.area == area]
        halves = {site.subject: float(self._draws(site)[1].mean()) for site in sites}
        known = {subject: value for subject, value in halves.items() if value > 0}
        return AreaFacts(list(halves), Sampling(2), HALVES * bool(known), known)

    def _score(self, source: FeatureSource) -> ModelScores:
        grams, notes = self._grams(source)
        # A block's score is the mean of its convolutions' scores.
        by_convolution = "stem.conv" in grams
        blocks = np.array(
            [name.rpartition(".conv")[0] or name if by_convolution else name for name in grams]
        )
        evidence = ModelScores.start(source, list(dict.fromkeys(blocks.tolist())), notes)
        for site in self._brain.sites:
            present, place = site.parts[0].present, (site.subject, site.area)
            layers = [
                above_diagonal(own[0].similarity(present)[np.ix_(present, present)])
                for own in grams.values()
            ]
            single = rank_correlation(self._draws(site)[0], np.nan_to_num(layers), self.metric)
            scores = np.stack(
                [single[:, blocks == block].mean(axis=1) for block in evidence.layers], axis=1
            )
            evidence.overall[place], evidence.held_out[place] = (mean := scores.mean(axis=0)), {}
            for name, own in evidence.selections().items():
                best, each = own[mean[own].argmax()], own[scores[:, own].argmax(axis=1)]
                estimate = Estimate(float(mean[best]), np.empty((2, 0)), np.empty(0))
                evidence.held_out[place][name] = HeldOut(
                    estimate,
                    np.bincount([best], minlength=len(mean)),
                    np.bincount(each, minlength=len(mean)) / len(each),
                )
        return evidence


class PaperEncoding(Encoding):
    def _choosing(
        self, fits: Sequence[Fit], members: np.ndarray, overall: FloatArray
    ) -> FloatArray:
        return overall


def with_the_authors_tests(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """As Sarch et al. (2023): the mean of the units' ratios, and unadjusted paired t-tests."""
    from scipy.stats import ttest_rel

    units = tables["units"]
    ratios = (
        (units["r2"] / units["ceiling"])
        .groupby([units["model"], units["subject"], units["area"]])
        .mean()
        .rename("normalized")
    )
    subjects = (
        tables["subjects"].drop(columns="normalized").join(ratios, on=["model", "subject", "area"])
    )
    means = subjects.groupby(["model", "area"])["normalized"].mean()
    summary = tables["summary"].assign(low=np.nan, high=np.nan, p=np.nan)
    summary["normalized"] = [
        means[key] for key in zip(summary["model"], summary["area"], strict=True)
    ]
    rows = []
    for area, own in subjects.groupby("area", sort=False):
        values = own.pivot(
            index="subject",
            columns="model",
            values="normalized" if own["normalized"].notna().all() else "score",
        )
        for a, b in itertools.combinations(own["model"].unique(), 2):
            rows.append(
                {
                    "area": area,
                    "model_a": a,
                    "model_b": b,
                    "difference": (values[a] - values[b]).mean(),
                }
            )
            if len(values) > 1 and (values[a] - values[b]).std() > 0:
                test = ttest_rel(values[a], values[b])
                rows[-1] |= {"p": test.pvalue, **test.confidence_interval()._asdict()}
    contrasts = table_of(rows, "area model_a model_b", "difference low high p p_adjusted")
    untested = dict.fromkeys(("low", "high", "p", "p_adjusted"), np.nan)
    return tables | {
        "summary": summary,
        "subjects": subjects,
        "contrasts": contrasts,
        "interactions": tables["interactions"].assign(**untested),
    }
