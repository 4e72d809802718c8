"""Noise ceilings for RSA: from halves of the repeats, or else from the other subjects."""

from dataclasses import dataclass, field

import numpy as np

from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest
from whatwhere._utils.arrays import generator
from whatwhere._utils.vocabulary import BETWEEN_SUBJECTS, SPLIT_HALF
from whatwhere.comparison.rsa.brain_matrices import BrainMatrices, SubjectArea
from whatwhere.stats import ceiling
from whatwhere.stats.distance import CORRELATION, CROSSNOBIS, EUCLIDEAN

_MIN_DRAWS_PER_SUBSET = 5
_COST_OF_DRAW = {CORRELATION: 1, EUCLIDEAN: 4, CROSSNOBIS: 20}
"""Halves of squared distances are compared with the whole too, and crossnobis whitens each."""


@dataclass(frozen=True)
class Ceilings:
    """The noise ceilings of one area. By default it has none."""

    kind: str = ""
    by_subject: dict[str, float] = field(default_factory=dict)
    """For the subjects that have one."""
    notes: list[str] = field(default_factory=list)
    """Why the others have none."""
    upper: dict[str, float] = field(default_factory=dict)
    """Where `by_subject` are lower bounds: the upper ones."""


def area_ceilings(brain: BrainMatrices, area: str, metric: str, cache: Cache) -> Ceilings:
    """Estimate the best kind of ceiling that the data of `area` allow."""
    if brain.dependence.drift:
        # Repeats, and subjects too, would agree on the order of trials alone.
        return Ceilings()
    subject_areas = brain.in_area(area)
    agreements = {
        entry.subject: _half_agreement(brain, entry, entry, metric, cache)
        for entry in subject_areas
    }
    if not np.isnan(list(agreements.values())).all():
        return _from_repeats(area, agreements, metric)
    if len(subject_areas) > 1:
        return _between_subjects(subject_areas, len(brain.subsets), metric)
    repeats = "four runs or repeats" if brain.distance == CROSSNOBIS else "repeats"
    return Ceilings(notes=[f"An area with neither {repeats} nor several subjects has no ceiling."])


def agreement_across_repeats(
    brain: BrainMatrices, a: SubjectArea, b: SubjectArea, metric: str, cache: Cache
) -> float:
    """Correlate the matrix of half the repeats in `a` with that of the other half in `b`.

    Both are of the same subject. NaN without repeats.
    """
    return _half_agreement(brain, a, b, metric, cache).with_other_half


def _half_agreement(
    brain: BrainMatrices, a: SubjectArea, b: SubjectArea, metric: str, cache: Cache
) -> ceiling.HalfAgreement:
    recording = a.recording
    if recording is None or np.bincount(recording.stimulus[recording.stimulus >= 0]).max() < 2:
        return ceiling.HalfAgreement()
    responses_a = recording.responses[:, a.units]
    responses_b = responses_a if a is b else recording.responses[:, b.units]
    run = brain.runs(a.subject)

    def measure() -> dict[str, np.ndarray]:
        rng = generator(brain.seed, "repeats")
        subsets = list(brain.trials_by_subset(recording))
        n_draws = ceiling.N_DRAWS // _COST_OF_DRAW[brain.distance]
        agreements = []
        for _, inside, stimulus in subsets:
            # Sorted by their content, so that the order of the rows changes nothing.
            order = np.lexsort((np.nansum(responses_a[inside], axis=1), stimulus))
            if brain.distance == CROSSNOBIS:
                # Its folds follow the order of the repeats, which must not depend on their size.
                order = np.argsort(stimulus, kind="stable")
            trials = np.flatnonzero(inside)[order]
            of_a = responses_a[trials]
            agreement = ceiling.split_half_agreement(
                of_a,
                of_a if a is b else responses_b[trials],
                stimulus[order],
                metric=metric,
                rng=rng,
                n_draws=max(_MIN_DRAWS_PER_SUBSET, n_draws // len(subsets)),
                distance=brain.distance,
                run=None if run is None else run[trials],
            )
            agreements.append(agreement)
        means = [ceiling.mean_of_known(values) for values in zip(*agreements, strict=True)]
        return {"agreement": np.array(means)}

    inputs = (responses_a, responses_b, recording.stimulus, run, brain.distance, a is b)
    key = digest("agreement-4", *inputs, metric, brain.seed, *brain.subsets)
    return ceiling.HalfAgreement(*cache.arrays(key, measure)["agreement"].tolist())


def _from_repeats(area: str, agreements: dict[str, ceiling.HalfAgreement], metric: str) -> Ceilings:
    by_subject = {}
    notes = []
    for subject, (agreement, with_whole) in agreements.items():
        value = ceiling.split_half_ceiling(agreement, metric, with_whole)
        if np.isnan(agreement):
            notes.append(f"{subject} {area} has no ceiling: it has too few repeats.")
        elif np.isnan(value):
            notes.append(
                f"{subject} {area} has no ceiling: halves of its repeats agree at "
                f"{agreement:.2f}, below {ceiling.MIN_AGREEMENT}."
            )
        else:
            by_subject[subject] = value
    return Ceilings(SPLIT_HALF if by_subject else "", by_subject, notes)


def _between_subjects(subject_areas: list[SubjectArea], n_subsets: int, metric: str) -> Ceilings:
    lower = _bounds(subject_areas, n_subsets, metric, upper=False)
    if lower and np.mean(list(lower.values())) >= ceiling.MIN_BETWEEN_SUBJECTS:
        upper = _bounds(subject_areas, n_subsets, metric, upper=True)
        return Ceilings(BETWEEN_SUBJECTS, lower, upper=upper)
    area = subject_areas[0].area
    note = f"{area} has no ceiling: its subjects share too few stimuli, or do not agree."
    return Ceilings(notes=[note])


def _bounds(
    subject_areas: list[SubjectArea], n_subsets: int, metric: str, *, upper: bool
) -> dict[str, float]:
    """Give one bound of the ceiling between subjects, for each subject that has it."""
    by_subset: dict[str, list[float]] = {entry.subject: [] for entry in subject_areas}
    for subset in range(n_subsets):
        sharing = [entry for entry in subject_areas if subset in entry.matrices]
        if len(sharing) < 2:
            continue
        matrices = [entry.matrices[subset].padded() for entry in sharing]
        values = ceiling.between_subject_ceilings(matrices, metric, upper=upper)
        for entry, value in zip(sharing, values, strict=True):
            by_subset[entry.subject].append(value)

    means = {subject: ceiling.mean_of_known(found) for subject, found in by_subset.items()}
    return {subject: mean for subject, mean in means.items() if not np.isnan(mean)}
