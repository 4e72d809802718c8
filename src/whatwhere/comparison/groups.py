"""One row of a comparison: a single model, or a group of seeds that is scored as their mean."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whatwhere.comparison.scores import ALL_LAYERS, ModelScores, Place
from whatwhere.stats.inference import Estimate, mean_of_seeds


@dataclass(frozen=True)
class Group:
    """The scores behind one row. A single model is a group of one."""

    name: str
    members: Mapping[str, ModelScores]

    @cached_property
    def seeds(self) -> list[ModelScores]:
        """The members, without copies: those would make the seeds seem to agree."""
        distinct: list[ModelScores] = []
        for member in self.members.values():
            if not any(_are_copies(member, other) for other in distinct):
                distinct.append(member)
        return distinct

    @property
    def first(self) -> ModelScores:
        return self.seeds[0]

    @cached_property
    def layers(self) -> list[str]:
        """Those that every member has."""
        return [name for name in self.first.layers if all(name in s.layers for s in self.seeds)]

    @cached_property
    def pathways(self) -> list[str]:
        """Those that every member has, if there are several."""
        selections = [seed.selections() for seed in self.seeds]
        shared = [name for name in selections[0] if all(name in other for other in selections)]
        return [name for name in shared if name != ALL_LAYERS]

    def estimate(self, place: Place, selection: str = ALL_LAYERS) -> Estimate:
        """The held-out score, each member at its own best layer."""
        estimates = [seed.held_out[place][selection].estimate for seed in self.seeds]
        return mean_of_seeds(self.name, estimates)

    def estimates(
        self, area: str, subjects: Sequence[str], selection: str = ALL_LAYERS
    ) -> dict[str, Estimate]:
        """Of those `subjects` that have a held-out score, or of all if none has."""
        estimates = {name: self.estimate((name, area), selection) for name in subjects}
        scored = {name: value for name, value in estimates.items() if not np.isnan(value.score)}
        return scored or estimates

    def linear_estimate(self, place: Place, selection: str) -> Estimate:
        """As `estimate`, from `ModelScores.linear`."""
        return mean_of_seeds(self.name, [seed.linear[place][selection] for seed in self.seeds])

    def layer_estimate(self, place: Place, layer: str) -> Estimate:
        """One layer's score on all stimuli."""
        return mean_of_seeds(self.name, [seed.layer_estimate(place, layer) for seed in self.seeds])

    def most_chosen_layer(self, places: Sequence[Place], selection: str) -> tuple[str, str]:
        """The layer that most folds chose, and its pathway. The resampled folds break a tie."""
        votes: Counter[tuple[str, str]] = Counter()
        for seed in self.seeds:
            held_outs = [seed.held_out[place][selection] for place in places]
            chosen = np.sum([held_out.chosen for held_out in held_outs], axis=0)
            share = np.mean([held_out.share for held_out in held_outs], axis=0)
            weights = chosen + share / (2 * len(self.seeds))
            votes.update(
                dict(zip(zip(seed.layers, seed.pathways, strict=True), weights, strict=True))
            )
        return max(votes, key=votes.__getitem__)

    def hierarchy_index(self, places: Sequence[Place], selection: str) -> float:
        """The mean relative depth of the chosen layers; NaN for a model of one layer."""
        indices = []
        for seed in self.seeds:
            position, length = seed.depths()
            share = np.mean([seed.held_out[place][selection].share for place in places], axis=0)
            indices.append(float(share @ (position / length)) if len(seed.layers) > 1 else np.nan)
        return float(np.mean(indices))


def _are_copies(a: ModelScores, b: ModelScores) -> bool:
    return a.layers == b.layers and all(
        np.array_equal(scores, b.overall[place], equal_nan=True)
        for place, scores in a.overall.items()
    )
