"""Intervals and tests for scores, their differences, and the dorsal-by-ventral interaction.

docs/statistics.md gives the reasons for each step.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtr, stdtrit

from whatwhere._utils.arrays import FloatArray

MIN_SUBJECTS = 3


@dataclass(frozen=True)
class Estimate:
    """A score with its resampled and null values. Sums and multiples keep the draws paired."""

    score: float
    resampled: FloatArray
    """(2, n_resamples): with the layer chosen anew in each resample, and with it held fixed.
    Resamples 2r and 2r + 1 are disjoint halves of the stimuli."""
    null: FloatArray
    """(1 + n_null,): the true pairing as the null scores it, then the null draws. May be empty."""

    def __add__(self, other: Estimate) -> Estimate:
        def add(a: FloatArray, b: FloatArray) -> FloatArray:
            return a + b if a.shape == b.shape else a[..., :0]

        return Estimate(
            self.score + other.score,
            add(self.resampled, other.resampled),
            add(self.null, other.null),
        )

    def __mul__(self, factor: float) -> Estimate:
        return Estimate(self.score * factor, self.resampled * factor, self.null * factor)

    def __sub__(self, other: Estimate) -> Estimate:
        return self + other * -1.0


type BySubject = Mapping[str, Estimate]


@dataclass(frozen=True)
class Sampling:
    """How the stimuli were sampled."""

    n_pieces: int
    """The independent pieces that resamples are made of: stimuli, stretches of a movie, units."""
    movie: bool = False
    pairs: bool = False
    """Whether the score is made of pairs of those pieces, as RSA's is of independent stimuli."""


@dataclass(frozen=True)
class TestResult:
    """A value with its 95% interval and p. What the data are too few for is NaN."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    p: float = np.nan

    def within(self, lowest: float, highest: float) -> TestResult:
        """With the interval cut to the range of the measure."""
        low, high = np.clip([self.low, self.high], lowest, highest).tolist()
        return replace(self, low=low, high=high)


def mean_of_sample(values: FloatArray) -> TestResult:
    """With a t interval, for independent values."""
    mean, n = float(np.mean(values)), len(values)
    reach = np.std(values, ddof=1) / np.sqrt(n) * stdtrit(n - 1, 0.975) if n > 1 else np.nan
    return TestResult(mean, float(mean - reach), float(mean + reach))


def benjamini_hochberg(p: FloatArray) -> FloatArray:
    """NaN is no test. SciPy has this too, but takes half a second to load."""
    falling = np.argsort(p)[: np.count_nonzero(~np.isnan(p))][::-1]
    adjusted, n = np.full(len(p), np.nan), len(falling)
    adjusted[falling] = np.minimum.accumulate(p[falling] * (n / np.arange(n, 0, -1)))
    return adjusted


def _total(estimates: Iterable[Estimate]) -> Estimate:
    first, *rest = estimates
    return sum(rest, first)


def mean_of_subjects(area: BySubject) -> Estimate:
    return _total(area.values()) * (1 / len(area))


def _stimulus_variance(estimates: list[Estimate], sampling: Sampling) -> float:
    """The summed variance of `estimates` over new samples of stimuli."""
    draws = np.stack([estimate.resampled for estimate in estimates])
    a, b = draws[..., 0::2], draws[..., 1::2]
    usable = np.isfinite(a + b).all(axis=(0, 1))
    if usable.sum() < 10:
        return np.nan
    a, b = a[..., usable], b[..., usable]
    # Disjoint halves are independent, so this is half the variance at half the sample size.
    anew, fixed = ((a - b) ** 2).mean(axis=-1).sum(axis=0) / 4
    if not sampling.pairs or fixed == 0:
        return float(anew)
    # Noise that belongs to pairs of stimuli falls as 1 / n^2, not 1 / n. It is the part that
    # does not cancel when two halves are averaged, and stands twice in the figures above.
    of_pairs = ((a + b)[:, 1] / 2).var(axis=-1).sum()
    return float(anew * max(0.5, 1 - of_pairs / fixed))


def _standard_error(areas: Sequence[BySubject], sampling: Sampling) -> tuple[float, float]:
    """For the sum over `areas` of the mean over subjects: its error and degrees of freedom."""
    of_stimuli = _stimulus_variance([_total(map(mean_of_subjects, areas))], sampling)
    residuals = defaultdict(list)
    for area in areas:
        if (n := len(area)) >= MIN_SUBJECTS:
            mean = mean_of_subjects(area)
            for subject, estimate in area.items():
                residuals[subject].append((estimate - mean) * (n * (n - 1)) ** -0.5)
    # A variance corrected for pairs is a difference of two estimates, and about a third as sure.
    stimulus_df = (sampling.n_pieces - 1) / (3 if sampling.pairs else 1)
    if not residuals:
        return np.sqrt(of_stimuli), stimulus_df
    by_subject = [_total(parts) for parts in residuals.values()]
    of_subjects = sum(residual.score**2 for residual in by_subject)
    # The spread between subjects already holds the noise that they do not share.
    shared = np.maximum(of_stimuli - _stimulus_variance(by_subject, sampling), 0)
    variance = of_subjects + shared
    subject_df = min(len(area) for area in areas if len(area) >= MIN_SUBJECTS) - 1
    scatter = of_subjects**2 / subject_df + shared**2 / stimulus_df
    return np.sqrt(variance), variance**2 / scatter if scatter else stimulus_df


def _against_zero(
    areas: Sequence[BySubject], sampling: Sampling, total: Estimate | None = None
) -> TestResult:
    """Test the sum over `areas`, or another `total` that has the same errors as that sum."""
    total = total or _total(map(mean_of_subjects, areas))
    error, df = _standard_error(areas, sampling)
    if np.isnan(error):
        return TestResult(total.score)
    reach = error * stdtrit(df, 0.975)
    p = 2 * stdtr(df, -abs(total.score) / error) if error else float(total.score == 0)
    if sampling.movie:
        p = np.maximum(p, _null_p(total * np.sign(total.score)))
    return TestResult(total.score, total.score - reach, total.score + reach, float(p))


def _null_p(estimate: Estimate) -> float:
    """The share of null draws, the true pairing among them, that score as high as that pairing."""
    null = estimate.null
    return float(np.mean(~(null < null[0]))) if null.size and not np.isnan(null[0]) else np.nan


def against_chance(area: BySubject, sampling: Sampling) -> TestResult:
    """The mean over subjects, with a one-sided p from the null draws."""
    # A movie's overall smoothness moves every score alike. It cancels in a difference, and here
    # costs a degree of freedom.
    sampling = replace(sampling, n_pieces=sampling.n_pieces - sampling.movie)
    return replace(_against_zero([area], sampling), p=_null_p(mean_of_subjects(area)))


def contrast(a: BySubject, b: BySubject, sampling: Sampling) -> TestResult:
    """`a` minus `b`, paired by subject and stimulus; p is two-sided."""
    return _against_zero([{subject: a[subject] - b[subject] for subject in a}], sampling)


def more_conservative(finding: TestResult, check: TestResult) -> TestResult:
    """`finding`, no surer than a second test of the same thing."""
    p = np.maximum(finding.p, 1.0 if finding.value * check.value < 0 else check.p)
    low, high = np.minimum(finding.low, check.low), np.maximum(finding.high, check.high)
    return TestResult(finding.value, float(low), float(high), float(p))


type Stream = Sequence[tuple[BySubject, BySubject]]
"""For each area of a stream, the estimates of two models."""


def interaction(
    dorsal: Stream,
    ventral: Stream,
    sampling: Sampling,
    scale: Callable[[FloatArray], FloatArray],
) -> tuple[float, float, TestResult]:
    """The relative lead (A - B) / (A + B) in each stream, and the dorsal less the ventral one.

    `scale` takes scores to a scale on which noise is a common factor, and so cancels in the lead.
    A lead is NaN unless A + B is clearly above zero.
    """

    def lead(scores: FloatArray) -> float:
        a, b = scale(scores).mean(axis=0)
        return float((a - b) / (a + b))

    leads, linear, gaps = [], [], []
    for sign, stream in ((1.0, dorsal), (-1.0, ventral)):
        scores = np.array([[mean_of_subjects(model).score for model in area] for area in stream])
        both = _against_zero([{s: a[s] + b[s] for s in a} for a, b in stream], sampling)
        if not both.value > 0 or both.low <= 0:
            leads.append(np.nan)
            continue
        leads.append(lead(scores))
        # Shifted scores lie near zero, so they are divided by the true sum, not by their own.
        gaps += [
            (mean_of_subjects(a) - mean_of_subjects(b)) * (sign / both.value) for a, b in stream
        ]
        # The lead's slope in each score turns it into a weighted sum, for which errors are known.
        steps = 1e-6 * np.eye(scores.size).reshape(-1, *scores.shape)
        slopes = [sign * (lead(scores + step) - lead(scores - step)) / 2e-6 for step in steps]
        for (a, b), (slope_a, slope_b) in zip(
            stream, np.reshape(slopes, scores.shape), strict=True
        ):
            linear.append({s: a[s] * slope_a + b[s] * slope_b for s in a})
    difference = leads[0] - leads[1]
    if np.isnan(difference):
        return leads[0], leads[1], TestResult()
    return (
        leads[0],
        leads[1],
        _against_zero(linear, sampling, replace(_total(gaps), score=difference)),
    )
