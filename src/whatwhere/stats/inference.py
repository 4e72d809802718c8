"""Intervals and tests for scores, their differences, and the dorsal-by-ventral interaction.

docs/statistics.md gives the reasons for each step.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from whatwhere._utils.arrays import FloatArray
from whatwhere.stats.variance_parts import Part, margin, satterthwaite, two_sided_p

MIN_SUBJECTS = 3
_MIN_RESAMPLE_PAIRS = 10


@dataclass(frozen=True)
class Estimate:
    """A score with its resampled and null values. Sums and multiples keep the draws paired."""

    score: float
    resampled: FloatArray
    """(2, n_resamples): with the layer chosen anew in each resample, and with it held fixed.
    Resamples 2r and 2r + 1 are disjoint halves of the stimuli."""
    null: FloatArray
    """(1 + n_null,): the true pairing as the null scores it, then the null draws. May be empty."""
    seeds: Mapping[str, Sequence[Estimate]] = field(default_factory=dict)
    """For each group of seeds that this is a mean over: every member's deviation from that mean,
    scaled so that the squares sum to the mean's variance."""

    def __add__(self, other: Estimate) -> Estimate:
        def add(a: FloatArray, b: FloatArray) -> FloatArray:
            # A kind of draw that one side lacks is lost.
            return a + b if a.shape == b.shape else a[..., :0]

        seeds = {**self.seeds, **other.seeds}
        # Two scores of one group, such as its two pathways', are paired by member.
        for group in self.seeds.keys() & other.seeds.keys():
            pairs = zip(self.seeds[group], other.seeds[group], strict=True)
            seeds[group] = [mine + theirs for mine, theirs in pairs]
        return Estimate(
            self.score + other.score,
            add(self.resampled, other.resampled),
            add(self.null, other.null),
            seeds,
        )

    def __mul__(self, factor: float) -> Estimate:
        seeds = {group: [each * factor for each in of] for group, of in self.seeds.items()}
        return Estimate(self.score * factor, self.resampled * factor, self.null * factor, seeds)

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
    fixed: bool = False
    """Whether the stimuli are fixed by design. Resamples then vary only the choice of layer."""
    approximate_null: bool = False
    """Whether the null draws are not exact, so that a score must also stand clear of its error."""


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
    n = len(values)
    mean = float(np.mean(values))
    if n < 2:
        return TestResult(mean)
    reach = np.std(values, ddof=1) / np.sqrt(n) * stdtrit(n - 1, 0.975)
    return TestResult(mean, float(mean - reach), float(mean + reach))


def benjamini_hochberg(p: FloatArray) -> FloatArray:
    """Adjusted p-values; NaN is no test. SciPy has this too, but takes half a second to load."""
    n_tests = np.count_nonzero(~np.isnan(p))
    descending = np.argsort(p)[:n_tests][::-1]
    ranks = np.arange(n_tests, 0, -1)
    adjusted = np.full(len(p), np.nan)
    adjusted[descending] = np.minimum.accumulate(p[descending] * (n_tests / ranks))
    return adjusted


def _total(estimates: Iterable[Estimate]) -> Estimate:
    first, *rest = estimates
    return sum(rest, first)


def mean_of_subjects(area: BySubject) -> Estimate:
    """With equal weights, draw by draw."""
    return _total(area.values()) * (1 / len(area))


def mean_of_seeds(group: str, members: Sequence[Estimate]) -> Estimate:
    """The mean of a group's members. Every test that it enters takes seeds as a random factor."""
    n = len(members)
    if n == 1:
        return members[0]
    mean = _total(members) * (1 / n)
    scale = (n * (n - 1)) ** -0.5
    deviations = [replace((member - mean) * scale, null=np.empty(0)) for member in members]
    return replace(mean, seeds={group: deviations})


def _stimulus_variance(estimates: list[Estimate], sampling: Sampling) -> float:
    """The summed variance of `estimates` over new samples of stimuli."""
    # (n_estimates, 2, n_resamples)
    draws = np.stack([estimate.resampled for estimate in estimates])
    usable = np.isfinite(draws[..., 0::2] + draws[..., 1::2]).all(axis=(0, 1))
    if usable.sum() < _MIN_RESAMPLE_PAIRS:
        return np.nan
    first_half = draws[..., 0::2][..., usable]
    second_half = draws[..., 1::2][..., usable]
    # Disjoint halves are independent, so this is half the variance at half the sample size.
    variances = np.square(first_half - second_half).mean(axis=-1).sum(axis=0) / 4
    layer_chosen_anew, layer_fixed = variances
    if not sampling.pairs or layer_fixed == 0:
        return float(layer_chosen_anew)
    # Noise that belongs to pairs of stimuli falls as 1 / n^2, not 1 / n. It is the part that
    # does not cancel when two halves are averaged, and stands twice in the figures above.
    mean_of_halves = (first_half[:, 1] + second_half[:, 1]) / 2
    of_pairs = mean_of_halves.var(axis=-1).sum()
    return float(layer_chosen_anew * max(0.5, 1 - of_pairs / layer_fixed))


def _sum_of_areas(areas: Iterable[BySubject]) -> Estimate:
    return _total(mean_of_subjects(area) for area in areas)


def _subject_residuals(areas: Sequence[BySubject]) -> list[Estimate]:
    """Each subject's deviation, scaled so that the squares sum to the variance of the mean."""
    residuals = defaultdict(list)
    for area in areas:
        mean = mean_of_subjects(area)
        scale = (len(area) * (len(area) - 1)) ** -0.5
        for subject, estimate in area.items():
            residuals[subject].append((estimate - mean) * scale)
    return [_total(by_area) for by_area in residuals.values()]


def _variance(areas: Sequence[BySubject], sampling: Sampling) -> Part:
    """Of the sum over `areas` of the mean over subjects, over new stimuli and subjects."""
    if sampling.fixed:
        return _variance_over_subjects(areas, sampling)
    of_stimuli = _stimulus_variance([_sum_of_areas(areas)], sampling)
    # A variance corrected for pairs is a difference of two estimates, and about a third as sure.
    stimulus_df = (sampling.n_pieces - 1) / (3 if sampling.pairs else 1)
    with_enough_subjects = [area for area in areas if len(area) >= MIN_SUBJECTS]
    if not with_enough_subjects:
        return Part(of_stimuli, stimulus_df)

    residuals = _subject_residuals(with_enough_subjects)
    of_subjects = sum(residual.score**2 for residual in residuals)
    subject_df = min(len(area) for area in with_enough_subjects) - 1
    # The spread between subjects already holds the noise that they do not share.
    shared = np.maximum(of_stimuli - _stimulus_variance(residuals, sampling), 0)
    return satterthwaite([Part(of_subjects, subject_df), Part(shared, stimulus_df)])


def _variance_over_subjects(areas: Sequence[BySubject], sampling: Sampling) -> Part:
    """As `_variance`, for stimuli that are fixed by design."""
    n_subjects = min(len(area) for area in areas)
    if n_subjects < MIN_SUBJECTS:
        return Part(np.nan, np.nan)
    residuals = _subject_residuals(areas)
    of_subjects = sum(residual.score**2 for residual in residuals)
    # Subjects choose each other's layers, so an unsure choice moves their scores together.
    of_choice = 2 * _stimulus_variance(residuals, sampling)
    return Part(of_subjects + of_choice, n_subjects - 1)


def _variance_parts(areas: Sequence[BySubject], sampling: Sampling) -> list[Part]:
    """`_variance`; or with groups of seeds, the part between seeds and the part that they share."""
    for_these_seeds = _variance(areas, sampling)
    of_groups = []
    unshared = 0.0
    for group, deviations in next(iter(areas[0].values())).seeds.items():
        between = 0.0
        for member in range(len(deviations)):
            of_member = [
                {subject: estimate.seeds[group][member] for subject, estimate in area.items()}
                for area in areas
            ]
            between += _sum_of_areas(of_member).score ** 2
            unshared += _variance(of_member, sampling).variance
        of_groups.append(Part(between, len(deviations) - 1))
    if not of_groups:
        return [for_these_seeds]
    # The spread between seeds already holds the noise that they do not share.
    shared = np.maximum(for_these_seeds.variance - unshared, 0)
    return [satterthwaite(of_groups), Part(shared, for_these_seeds.df)]


def _against_zero(
    areas: Sequence[BySubject], sampling: Sampling, total: Estimate | None = None
) -> TestResult:
    """Test the sum over `areas`, or another `total` that has the same errors as that sum."""
    total = total or _sum_of_areas(areas)
    parts = _variance_parts(areas, sampling)
    reach = margin(parts)
    if np.isnan(reach):
        return TestResult(total.score)
    p = two_sided_p(total.score, parts)
    if sampling.movie:
        p = np.maximum(p, _null_p(total * np.sign(total.score)))
    return TestResult(total.score, total.score - reach, total.score + reach, float(p))


def _null_p(estimate: Estimate) -> float:
    """The share of null draws, the true pairing among them, that score as high as that pairing."""
    null = estimate.null
    if not null.size or np.isnan(null[0]):
        return np.nan
    # A draw that is NaN counts as high.
    return float(np.mean(~(null < null[0])))


def against_chance(area: BySubject, sampling: Sampling) -> TestResult:
    """The mean over subjects, with a one-sided p from the null draws."""
    # A movie's overall smoothness moves every score alike. It cancels in a difference, and here
    # costs a degree of freedom.
    if sampling.movie:
        sampling = replace(sampling, n_pieces=sampling.n_pieces - 1)
    test = _against_zero([area], replace(sampling, movie=False))
    p = _null_p(mean_of_subjects(area))
    by_error = test.p / 2 if test.value > 0 else 1 - test.p / 2
    if sampling.fixed:
        # Either may be missing: subjects may be too few, and permutations too coarse.
        p = np.fmax(p, by_error)
    elif sampling.approximate_null:
        p = np.maximum(p, by_error)
    return replace(test, p=float(p))


def contrast(a: BySubject, b: BySubject, sampling: Sampling) -> TestResult:
    """`a` minus `b`, paired by subject and stimulus; p is two-sided."""
    return _against_zero([{subject: a[subject] - b[subject] for subject in a}], sampling)


def more_conservative(finding: TestResult, check: TestResult) -> TestResult:
    """`finding`, no surer than a second test of the same thing."""
    opposite_signs = finding.value * check.value < 0
    p = np.maximum(finding.p, 1.0 if opposite_signs else check.p)
    low = np.minimum(finding.low, check.low)
    high = np.maximum(finding.high, check.high)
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
    in_dorsal = _relative_lead(dorsal, sampling, scale, sign=1.0)
    in_ventral = _relative_lead(ventral, sampling, scale, sign=-1.0)
    difference = in_dorsal.value - in_ventral.value
    if np.isnan(difference):
        return in_dorsal.value, in_ventral.value, TestResult()
    total = replace(_total(in_dorsal.gaps + in_ventral.gaps), score=difference)
    test = _against_zero(in_dorsal.linearised + in_ventral.linearised, sampling, total)
    return in_dorsal.value, in_ventral.value, test


class _Lead(NamedTuple):
    """One stream's relative lead, and what each of its areas adds to the interaction."""

    value: float
    linearised: list[BySubject]
    """By the delta method: weighted sums of scores, which have the lead's errors."""
    gaps: list[Estimate]
    """A - B in every draw. Shifted scores lie near zero, so all are divided by the true A + B."""


def _relative_lead(
    stream: Stream, sampling: Sampling, scale: Callable[[FloatArray], FloatArray], sign: float
) -> _Lead:
    """`sign` is that with which the stream enters the interaction."""
    sums = [{subject: a[subject] + b[subject] for subject in a} for a, b in stream]
    both = _against_zero(sums, sampling)
    if not both.value > 0 or both.low <= 0:
        return _Lead(np.nan, [], [])

    def lead(scores: FloatArray) -> float:
        a, b = scale(scores).mean(axis=0)
        return float((a - b) / (a + b))

    # (n_areas, 2)
    scores = np.array([[mean_of_subjects(model).score for model in area] for area in stream])
    slopes = sign * _gradient(lead, scores)
    linearised: list[BySubject] = []
    gaps = []
    for (a, b), (slope_a, slope_b) in zip(stream, slopes, strict=True):
        linearised.append({subject: a[subject] * slope_a + b[subject] * slope_b for subject in a})
        gaps.append((mean_of_subjects(a) - mean_of_subjects(b)) * (sign / both.value))
    return _Lead(lead(scores), linearised, gaps)


def _gradient(function: Callable[[FloatArray], float], point: FloatArray) -> FloatArray:
    """By central differences, in the shape of `point`."""
    size = 1e-6
    steps = size * np.eye(point.size).reshape(-1, *point.shape)
    rises = [function(point + step) - function(point - step) for step in steps]
    return np.reshape(rises, point.shape) / (2 * size)
