"""What a scoring method hands on to the tables, whichever method it is."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.vocabulary import NO_PATHWAYS, SHARED
from whatwhere.comparison.dependence import Dependence
from whatwhere.features.source import FeatureSource
from whatwhere.stats.held_out import HeldOut, LayerScores, hold_out
from whatwhere.stats.inference import Estimate, Sampling

WHOLE = ""
"""The selection in which every layer of a model competes."""

type Place = tuple[str, str]
"""A subject and an area."""


@dataclass(frozen=True)
class ModelScores:
    """One model against a data set."""

    layers: list[str]
    pathways: list[str]
    """Of each layer."""
    notes: list[str]
    overall: dict[Place, FloatArray] = field(default_factory=dict)
    """Each layer's score."""
    held_out: dict[Place, dict[str, HeldOut]] = field(default_factory=dict)
    """For `WHOLE`, and for each pathway if there are several."""
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """Kept with the result, under the model's name."""
    units: dict[Place, dict[str, np.ndarray]] = field(default_factory=dict)
    """For encoding: columns of the table of units, under the chosen layer."""
    linear: dict[Place, dict[str, Estimate]] = field(default_factory=dict)
    """For encoding: as `held_out`, by a score that noise only scales, which R^2 is not."""

    @classmethod
    def start(cls, source: FeatureSource, layers: Sequence[str], notes: list[str]) -> Self:
        return cls(list(layers), [source.pathway(layer) for layer in layers], notes)

    def selections(self) -> dict[str, IntArray]:
        names = [name for name in dict.fromkeys(self.pathways) if name not in (SHARED, NO_PATHWAYS)]
        own = {name: np.flatnonzero(np.array(self.pathways) == name) for name in names}
        return {WHOLE: np.arange(len(self.layers))} | (own if len(own) > 1 else {})

    def add(self, place: Place, scores: LayerScores) -> None:
        self.overall[place] = scores.overall
        self.held_out[place] = {
            name: hold_out(scores, own) for name, own in self.selections().items()
        }

    def depths(self) -> tuple[IntArray, IntArray]:
        """Each layer's place along its pathway, from 1, and the length of that pathway."""
        pathways = np.array(self.pathways)
        along = (pathways[:, None] == pathways) | (pathways == SHARED)
        length = along.sum(axis=1)
        return np.tril(along).sum(axis=1), np.where(pathways == SHARED, length.max(), length)

    def to_arrays(self) -> dict[str, np.ndarray]:
        head = json.dumps([self.layers, self.pathways, self.notes, list(self.overall)])
        arrays: dict[str, np.ndarray] = {"head": np.frombuffer(head.encode(), np.uint8)}
        for index, place in enumerate(self.overall):
            arrays[f"{index}/overall"] = self.overall[place]
            for name, held in self.held_out[place].items():
                parts = vars(held.estimate) | {"chosen": held.chosen, "share": held.share}
                arrays |= {f"{index}/{name}/{part}": np.atleast_1d(v) for part, v in parts.items()}
        return arrays | {f"arrays/{name}": array for name, array in self.arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        layers, pathways, notes, places = json.loads(arrays["head"].tobytes())
        kept = {
            n.removeprefix("arrays/"): a
            for n, a in sorted(arrays.items())
            if n.startswith("arrays/")
        }
        evidence = cls(layers, pathways, notes, arrays=kept)
        for index, (subject, area) in enumerate(places):
            evidence.overall[subject, area] = arrays[f"{index}/overall"]
            evidence.held_out[subject, area] = {}
            for name in evidence.selections():
                score, resampled, null, chosen, share = (
                    arrays[f"{index}/{name}/{part}"]
                    for part in ("score", "resampled", "null", "chosen", "share")
                )
                estimate = Estimate(float(score[0]), resampled, null)
                evidence.held_out[subject, area][name] = HeldOut(estimate, chosen, share)
        return evidence


@dataclass(frozen=True)
class AreaFacts:
    """What is known of an area before any model is run."""

    subjects: list[str]
    sampling: Sampling
    ceiling_kind: str
    ceilings: dict[str, float]
    """For the subjects that have one."""


class Method(Protocol):
    """A way of scoring, set up for one data set."""

    metric: str
    score_range: tuple[float, float]
    dependence: Dependence
    areas: dict[str, AreaFacts]
    notes: list[str]
    settings: dict[str, object]
    """For the record, and for the methods paragraph."""
    data_digest: str
    stimuli_digest: str

    def prepare(self, sources: Sequence[FeatureSource]) -> None:
        """Work out the brain's side and the one design that serves all these models."""

    def evidence(self, source: FeatureSource) -> ModelScores: ...

    def arrays(self) -> dict[str, np.ndarray]:
        """Kept with the result."""

    def proportional(self, scores: FloatArray) -> FloatArray:
        """Scores on a scale where noise in the responses is a common factor."""
