"""Simulated experiments for the methods that compare matrices, scored by `ww.compare`."""

from dataclasses import dataclass, field
from unittest import mock

import numpy as np

import whatwhere as ww
from tests.support.simulations import MODERATE, N_UNITS, Experiment, Setting, findings, slow
from whatwhere.stats import ceiling, design


def dataset_of(areas, movie=False):
    """`areas` holds (n_subjects, [n_repeats,] n_stimuli, n_units), each named for its stream."""
    responses = np.concatenate(list(areas.values()), axis=-1)
    n_stimuli = responses.shape[-2]
    return ww.Dataset.from_arrays(
        np.zeros((1, n_stimuli, 1, 1, 3) if movie else (n_stimuli, 1, 1, 3), np.uint8),
        {str(subject): values for subject, values in enumerate(responses)},
        areas=[area for area, values in areas.items() for _ in range(values.shape[-1])],
        streams={area: area for area in areas if area in ("ventral", "dorsal")},
        block_frames=1 if movie else None,
    )


def compare(models, dataset, given=None, n_draws=100, **options):
    """`models` and `given` hold a list of layers for each name. Few draws make it quick."""
    ids = [stimulus.label for stimulus in dataset.stimuli]

    def as_features(named):
        return [
            ww.Features({str(i): layer for i, layer in enumerate(layers)}, name=name, ids=ids)
            for name, layers in named.items()
        ]

    if given:
        options["given"] = as_features(given)
    options.setdefault("independent", True)
    with (
        # One fewer, so that a p of 0.05 can occur.
        mock.patch.multiple(design, N_RESAMPLES=n_draws, N_PERMUTATIONS=n_draws - 1),
        mock.patch.object(ceiling, "N_DRAWS", 5),
    ):
        return ww.compare(as_features(models), dataset, device="cpu", **options)


def in_area(table, area):
    return table[table["area"] == area]


@dataclass(frozen=True)
class Sampled:
    """Stimuli that are a sample. The dorsal area is the ventral one again, only noisier."""

    setting: Setting
    options: dict = field(default_factory=dict)
    n_repeats: int = 0
    """The most that a stimulus has; half of the stimuli lack one. 0 gives means alone."""

    def run(self, seed):
        run = Experiment(self.setting, seed)
        causes = run.causes()
        strong = self.layers(run, causes, MODERATE)
        models = {
            "a": strong,
            "b": self.layers(run, causes, MODERATE),
            "weak": self.layers(run, causes, 0.15),
            "empty": self.layers(run, causes, 0),
        }
        result = self.compare(run, models, self.area(run, causes), self.area(run, causes, 1.6))
        summary = in_area(result.summary, "ventral")
        contrasts = in_area(result.contrasts, "ventral")
        return {
            "no content": findings(summary, "empty"),
            "equal models": findings(contrasts, "a", "b"),
            "one stream noisier": findings(result.interactions.query("a == 'a' and b == 'weak'")),
            "planted": findings(summary, "a"),
            "better model": findings(contrasts, "a", "weak"),
        }

    def crossed(self, seed):
        """Each stream follows the causes of one model."""
        run = Experiment(self.setting, seed)
        causes = run.causes()
        others = run.causes()
        models = {
            "a": self.layers(run, causes, MODERATE),
            "other": self.layers(run, others, MODERATE),
        }
        result = self.compare(run, models, self.area(run, causes), self.area(run, others))
        return {"planted interaction": findings(result.interactions)}

    def layers(self, run, causes, share):
        return run.layers(causes, share)

    def area(self, run, causes, noise=0.7):
        if not self.n_repeats:
            return run.area(causes, noise)
        signal = run.area(causes, 0)[:, None]
        shape = (len(signal), self.n_repeats, *signal.shape[2:])
        trials = signal + noise * np.sqrt(self.n_repeats) * run.rng.normal(size=shape)
        trials[:, -1, ::2] = np.nan
        return trials

    def compare(self, run, models, ventral, dorsal):
        dataset = dataset_of(
            {"ventral": ventral, "dorsal": dorsal}, bool(self.setting.autocorrelation)
        )
        return compare(models, dataset, seed=run.seed, **self.options)


class Blurred(Sampled):
    """For methods that fit: a layer's private part cannot be regressed away from the causes."""

    def layers(self, run, causes, share):
        # As informative as the same share of a layer that is not fitted.
        kept = np.sqrt(share)
        return [
            np.sqrt(kept) * causes + np.sqrt(1 - kept) * run.causes()
            for _ in range(self.setting.n_layers)
        ]


class Fixed(Sampled):
    """A few conditions. Two models are equal on these very stimuli only by a symmetry."""

    def run(self, seed):
        run = Experiment(self.setting, seed)
        causes = run.causes()
        strong = run.layers(causes, 0.8)
        models = {"a": strong, "weak": run.layers(causes, 0.15), "empty": run.layers(causes, 0)}
        models["mirrored"] = [layer[::-1] for layer in strong]
        share = run.rng.uniform(0.3, 0.7, (self.setting.n_subjects, 1, 1))
        areas = {
            "ventral": run.area(causes),
            "symmetric": share * run.area(causes) + (1 - share) * run.area(causes[::-1]),
            "blind": run.area(0 * causes),
        }
        result = compare(models, dataset_of(areas), seed=seed, **self.options)
        summary = in_area(result.summary, "ventral")
        return {
            "no content": findings(summary, "empty"),
            "equal models": findings(in_area(result.contrasts, "symmetric"), "a", "mirrored"),
            "equal models, blind area": findings(in_area(result.contrasts, "blind"), "a", "weak"),
            "planted": findings(summary, "a"),
            "better model": findings(in_area(result.contrasts, "ventral"), "a", "weak"),
        }


@dataclass(frozen=True)
class Beyond:
    """The brain holds a given model's features, and in one area some others too."""

    kind: str
    """Of the features: "3 causes", "8 causes", "clusters" or "movie"."""
    n_stimuli: int = 60
    options: dict = field(default_factory=dict)

    def features(self, rng):
        n_causes = 3 if self.kind == "3 causes" else 8
        causes = slow(rng, (self.n_stimuli, n_causes), 0.8 if self.kind == "movie" else 0)
        if self.kind == "clusters":
            cluster = rng.choice(4, self.n_stimuli, p=[0.4, 0.3, 0.2, 0.1])
            causes = rng.normal(size=(4, n_causes))[cluster] + 0.3 * causes
        return causes @ rng.normal(size=(n_causes, N_UNITS)) / np.sqrt(n_causes)

    def run(self, seed):
        rng = np.random.default_rng([2, seed])
        known = self.features(rng)
        extra = self.features(rng)

        def noisy(features):
            return features + 0.7 * rng.normal(size=features.shape)

        areas = {"same": noisy(known)[None], "more": noisy(known + 0.7 * extra)[None]}
        models = {
            "copy": [noisy(known), noisy(known)],
            "empty": [noisy(self.features(rng))],
            "a": [noisy(known + extra)],
            "b": [noisy(known + extra)],
        }
        given = {"given": [self.features(rng), known]}
        dataset = dataset_of(areas, movie=self.kind == "movie")
        result = compare(models, dataset, given, seed=seed, **self.options)
        more = in_area(result.summary, "more")
        contrasts = in_area(result.contrasts, "more")
        return {
            "no content": findings(more, "empty"),
            "noisy copy": findings(in_area(result.summary, "same"), "copy"),
            "equal models": findings(contrasts, "a", "b"),
            "planted": findings(more, "a"),
            "better model": findings(contrasts, "a", "copy"),
        }


@dataclass(frozen=True)
class FixedBeyond(Beyond):
    """A few conditions and eight subjects. The dorsal area is the ventral one, only noisier."""

    def run(self, seed):
        rng = np.random.default_rng([3, seed])
        known = self.features(rng)
        extra = Beyond("8 causes", self.n_stimuli).features(rng)

        def noisy(features, noise, n_copies=8):
            return features + noise * rng.normal(size=(n_copies, *features.shape))

        areas = {
            "same": noisy(known, 0.7),
            "ventral": noisy(known + extra, 0.7),
            "dorsal": noisy(known + extra, 2),
            "blind": noisy(0 * known, 1),
        }
        models = {
            "a": noisy(extra, 0.5, 1),
            "weak": noisy(extra, 1.5, 1),
            "copy": noisy(known, 0.7, 1),
        }
        result = compare(models, dataset_of(areas), {"given": [known]}, seed=seed, **self.options)
        same = in_area(result.summary, "same")
        return {
            "no content": findings(same, "a"),
            "noisy copy": findings(same, "copy"),
            "equal models, blind area": findings(in_area(result.contrasts, "blind"), "a", "weak"),
            "one stream noisier": findings(result.interactions.query("a == 'a' and b == 'weak'")),
            "planted": findings(in_area(result.summary, "ventral"), "a"),
        }


def simulate(run, n_runs):
    """For each test: the share of runs with p <= 0.05, and the mean of its value."""
    runs = [run(seed) for seed in range(n_runs)]
    table = {}
    for test in runs[0]:
        value, _, _, p = np.array([found[test] for found in runs]).T
        table[test] = (np.mean(p <= 0.05), np.nanmean(value))
    return table
