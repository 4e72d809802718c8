"""The brain's side of encoding: each subject's split, ceilings, and mean responses on disk."""

import functools
from collections.abc import Iterator

import numpy as np

from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest
from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray, generator
from whatwhere._utils.errors import InputError
from whatwhere._utils.parallel import spans
from whatwhere._utils.progress import progress_bar
from whatwhere.comparison.dependence import Timeline
from whatwhere.comparison.rsa.brain_matrices import stimulus_groups
from whatwhere.datasets.dataset import Dataset, Recording, responses_digest
from whatwhere.features.stored import StoredLayer
from whatwhere.stats.ceiling import explainable_variance, signal_to_noise
from whatwhere.stats.repeats import mean_by_stimulus, sum_by_stimulus, varying_units
from whatwhere.stats.ridge import N_FOLDS, TARGETS_AT_ONCE

TEST_SHARE = 0.15
MIN_CEILING = 0.1
MIN_TEST, MIN_TRAIN = 5, 2 * N_FOLDS
_VERSION = 2


def split_stimuli(
    dataset: Dataset, seed: int, timeline: Timeline | None = None
) -> dict[str, tuple[IntArray, IntArray]]:
    """Each subject's training stimuli, in the order of their folds, and its test stimuli.

    A stimulus is on the same side for every subject. Along a `timeline`, the test part is the end,
    after a gap.
    """
    n = len(dataset.stimuli)
    order = np.argsort(stimulus_groups(dataset) + generator(seed, "split").random(n))
    is_test = np.zeros(n, bool)
    is_test[order] = np.diff(np.floor(np.arange(n + 1) * TEST_SHARE + 0.5)) > 0
    shuffled = generator(seed, "folds").permutation(n)
    splits = {}
    for name, subject in dataset.subjects.items():
        if not isinstance(subject, Recording):
            raise InputError(f"Encoding needs responses, but {name} has ready matrices; use RSA.")
        seen = np.unique(subject.stimulus[subject.stimulus >= 0])
        if timeline is not None:
            seen = timeline.in_order(seen)
            cut = round((1 - TEST_SHARE) * len(seen))
            test = seen[cut:]
            starts = {
                dataset.stimuli[i].name: dataset.stimuli[i].start for i in test[::-1].tolist()
            }
            # Overlapping blocks would put the same frames on both sides.
            train = [
                i
                for i in seen[: cut - 1 - len(seen) // 50]
                if (dataset.stimuli[i].stop or 0) <= starts.get(dataset.stimuli[i].name, np.inf)
            ]
            splits[name] = np.array(train, int), np.sort(test)
        else:
            splits[name] = (
                shuffled[np.isin(shuffled, seen) & ~is_test[shuffled]],
                seen[is_test[seen]],
            )
    return splits


class Targets:
    """One subject. Whatever chooses units here is worked out from the training stimuli alone."""

    def __init__(
        self, name: str, recording: Recording, train: IntArray, test: IntArray, *, drift: bool
    ) -> None:
        self.name = name
        self.recording = recording
        self._drift = drift
        self._all_units = np.unique(np.concatenate(list(recording.areas.values())))
        self.digest = digest(
            _VERSION,
            responses_digest(recording.responses),
            recording.stimulus,
            recording.noise_ceiling,
            recording.snr,
            self._all_units,
            train,
            test,
            drift,
        )
        found = Cache().arrays(digest("targets", self.digest), lambda: self._survey(train, test))
        self.train, self.test = found["train"], found["test"]
        self._sound, ceiling = found["sound"], found["ceiling"]
        self._kept = self._sound & ~(ceiling < MIN_CEILING)
        self.units, self.ceiling = self._all_units[self._kept], ceiling[self._kept]
        self.scored: BoolArray = found["scored"][self._kept]
        """Those of `units` whose test responses are whole and vary."""
        members = {area: np.isin(self.units, own) for area, own in recording.areas.items()}
        self.members = {area: own for area, own in members.items() if (own & self.scored).any()}
        self._n_unrecorded = len(train) + len(test) - len(self.train) - len(self.test)

    def _chunks(self, units: IntArray, label: str) -> Iterator[tuple[IntArray, FloatArray]]:
        with progress_bar(f"{label} {self.name}", len(units)) as progress:
            for part in spans(len(units), TARGETS_AT_ONCE):
                yield units[part], self.recording.responses[:, units[part]]
                progress.update(part.stop - part.start)

    def _trials(self, stimuli: IntArray) -> IntArray:
        """Each trial's place among `stimuli`, or -1."""
        place = np.full(self.recording.stimulus.max() + 2, -1)
        place[stimuli] = np.arange(len(stimuli))
        return place[self.recording.stimulus]

    def _survey(self, train: IntArray, test: IntArray) -> dict[str, np.ndarray]:
        n = len(train) + len(test)
        seen, gaps, varies, ceilings = np.concatenate([train, test]), [], [], []
        trials, in_training = self._trials(seen), self._trials(train)
        for units, responses in self._chunks(self._all_units, "Reading"):
            total, count = sum_by_stimulus(responses, trials, n)
            with np.errstate(invalid="ignore"):
                sides = np.split((total / count).astype(np.float32), [len(train)])
            gaps.append(np.packbits(count == 0, axis=0))
            varies.append([varying_units(side) for side in sides])
            ceilings.append(self._ceilings(units, responses, in_training, count[len(train) :]))
        sound, scored = np.concatenate(varies, axis=1)
        # A stimulus that most units lack is dropped, and then each unit that lacks any other.
        bounds = np.cumsum([0, *(part.shape[1] for part in gaps)])
        lacking = sum(
            np.unpackbits(part[:, sound[a:b]], axis=0, count=len(seen)).sum(axis=1)
            for part, a, b in zip(gaps, bounds, bounds[1:], strict=False)
        )
        common, is_train = lacking <= sound.sum() / 2, np.arange(len(seen)) < len(train)
        for flags, side in ((sound, is_train), (scored, ~is_train)):
            flags &= ~(np.hstack(gaps) & np.packbits(common & side)[:, None]).any(axis=0)
        return {
            "train": seen[common & is_train],
            "test": seen[common & ~is_train],
            "sound": sound,
            "scored": scored,
            "ceiling": np.concatenate(ceilings),
        }

    def _ceilings(
        self, units: IntArray, responses: FloatArray, in_training: IntArray, n_repeats: FloatArray
    ) -> FloatArray:
        """Each unit's stated ceiling, or else one from its stated or its measured signal to noise."""
        recording = self.recording
        unknown = np.full(len(units), np.nan)
        stated = unknown if recording.noise_ceiling is None else recording.noise_ceiling[units]
        snr = unknown if recording.snr is None else recording.snr[units]
        # Drift makes repeats agree without any signal.
        if (np.isnan(stated) & np.isnan(snr)).any() and not self._drift:
            measured = signal_to_noise(responses, in_training, in_training.max() + 1)
            snr = np.where(np.isnan(snr), measured, snr)
        return np.where(np.isnan(stated), explainable_variance(snr, n_repeats), stated)

    def notes(self) -> Iterator[str]:
        left_out = {
            "constant or missing": np.sum(~self._sound) + np.sum(~self.scored),
            f"with a ceiling below {MIN_CEILING:.0%}": np.sum(self._sound & ~self._kept),
        }
        if counts := [f"{count:,} {why}" for why, count in left_out.items() if count]:
            yield (
                f"{self.name}: of {len(self._all_units):,} units, {' and '.join(counts)} "
                "are left out."
            )
        if self._n_unrecorded:
            yield f"{self.name}: {self._n_unrecorded:,} stimuli that most units lack are left out."
        if empty := [area for area in self.recording.areas if area not in self.members]:
            yield f"{self.name} has no unit left in {', '.join(empty)}."
        unknown = np.isnan(self.ceiling)
        if self._drift or not unknown.any():
            return
        if unknown.all():
            yield (
                "Without repeats there is no ceiling, so all units are kept and scores are "
                "not normalized."
            )
        else:
            yield (
                f"{self.name}: {unknown.sum():,} units have neither a stated ceiling nor repeats. "
                "They are kept, and the scores of their areas are not normalized."
            )

    @property
    def rows(self) -> IntArray:
        return np.concatenate([self.train, self.test])

    @functools.cached_property
    def means(self) -> StoredLayer:
        """(len(units), len(rows))"""
        cache, key = Cache(), digest("unit means", self.digest)
        if entry := cache.open(key):
            return StoredLayer(entry)
        cache.reserve(4 * len(self.units) * len(self.rows), f"Averaging {self.name}")
        with cache.create(key) as writer:
            writer.description["shape"] = [len(self.units), len(self.rows)]
            for _, responses in self._chunks(self.units, "Averaging"):
                means = mean_by_stimulus(responses, self._trials(self.rows), len(self.rows))
                writer.write(means.T.astype(np.float32, order="C"))
        return StoredLayer(writer.entry)
