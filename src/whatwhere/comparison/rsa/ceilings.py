"""Noise ceilings for RSA: from halves of the repeats, or else from the other subjects."""

from dataclasses import dataclass, field

import numpy as np

from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest
from whatwhere._utils.arrays import generator
from whatwhere._utils.vocabulary import BETWEEN_SUBJECTS, SPLIT_HALF
from whatwhere.comparison.rsa.brain_matrices import BrainMatrices, SubjectArea
from whatwhere.stats import ceiling

_MIN_DRAWS_PER_SUBSET = 5


@dataclass(frozen=True)
class Ceilings:
    """The noise ceilings of one area. By default it has none."""

    kind: str = ""
    by_subject: dict[str, float] = field(default_factory=dict)
    """For the subjects that have one."""
    notes: list[str] = field(default_factory=list)
    """Why the others have none."""


def area_ceilings(brain: BrainMatrices, area: str, metric: str, cache: Cache) -> Ceilings:
    """Estimate the best kind of ceiling that the data of `area` allow."""
    if brain.dependence.drift:
        # Repeats, and subjects too, would agree on the order of trials alone.
        return Ceilings()
    subject_areas = brain.in_area(area)
    agreements = {
        entry.subject: agreement_across_repeats(brain, entry, entry, metric, cache)
        for entry in subject_areas
    }
    if not np.isnan(list(agreements.values())).all():
        return _from_repeats(area, agreements, metric)
    if len(subject_areas) > 1:
        return _between_subjects(subject_areas, len(brain.subsets), metric)
    return Ceilings(notes=["An area with neither repeats nor several subjects has no ceiling."])


def agreement_across_repeats(
    brain: BrainMatrices, a: SubjectArea, b: SubjectArea, metric: str, cache: Cache
) -> float:
    """Correlate the matrix of half the repeats in `a` with that of the other half in `b`.

    Both are of the same subject. NaN without repeats.
    """
    recording = a.recording
    if recording is None or np.bincount(recording.stimulus[recording.stimulus >= 0]).max() < 2:
        return np.nan
    responses_a = recording.responses[:, a.units]
    responses_b = responses_a if a is b else recording.responses[:, b.units]

    def measure() -> dict[str, np.ndarray]:
        rng = generator(brain.seed, "repeats")
        subsets = list(brain.trials_by_subset(recording))
        n_draws = max(_MIN_DRAWS_PER_SUBSET, ceiling.N_DRAWS // len(subsets))
        agreements = []
        for _, inside, stimulus in subsets:
            # Sorted by their content, so that the order of the rows changes nothing.
            order = np.lexsort((np.nansum(responses_a[inside], axis=1), stimulus))
            agreement = ceiling.split_half_agreement(
                responses_a[inside][order],
                responses_b[inside][order],
                stimulus[order],
                metric=metric,
                rng=rng,
                n_draws=n_draws,
            )
            agreements.append(agreement)
        return {"agreement": np.array([ceiling.mean_of_known(agreements)])}

    trials = (responses_a, responses_b, recording.stimulus)
    key = digest("agreement-2", *trials, metric, brain.seed, *brain.subsets)
    return float(cache.arrays(key, measure)["agreement"][0])


def _from_repeats(area: str, agreements: dict[str, float], metric: str) -> Ceilings:
    by_subject = {}
    notes = []
    for subject, agreement in agreements.items():
        value = ceiling.split_half_ceiling(agreement, metric)
        if np.isnan(agreement):
            notes.append(f"{subject} {area} has no ceiling: it has no repeats.")
        elif np.isnan(value):
            notes.append(
                f"{subject} {area} has no ceiling: halves of its repeats agree at "
                f"{agreement:.2f}, below {ceiling.MIN_AGREEMENT}."
            )
        else:
            by_subject[subject] = value
    return Ceilings(SPLIT_HALF if by_subject else "", by_subject, notes)


def _between_subjects(subject_areas: list[SubjectArea], n_subsets: int, metric: str) -> Ceilings:
    by_subset: dict[str, list[float]] = {entry.subject: [] for entry in subject_areas}
    for subset in range(n_subsets):
        sharing = [entry for entry in subject_areas if subset in entry.matrices]
        if len(sharing) < 2:
            continue
        matrices = [entry.matrices[subset].padded() for entry in sharing]
        values = ceiling.between_subject_ceilings(matrices, metric)
        for entry, value in zip(sharing, values, strict=True):
            by_subset[entry.subject].append(value)

    means = {subject: ceiling.mean_of_known(found) for subject, found in by_subset.items()}
    known = {subject: mean for subject, mean in means.items() if not np.isnan(mean)}
    if known and np.mean(list(known.values())) >= ceiling.MIN_BETWEEN_SUBJECTS:
        return Ceilings(BETWEEN_SUBJECTS, known)
    area = subject_areas[0].area
    note = f"{area} has no ceiling: its subjects share too few stimuli, or do not agree."
    return Ceilings(notes=[note])
