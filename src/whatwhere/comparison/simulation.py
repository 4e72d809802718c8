"""Simulated data sets, whose right answers are known."""

from dataclasses import dataclass, replace

import numpy as np

from whatwhere.comparison.maps import flat_surface
from whatwhere.datasets.dataset import Dataset, Matrices, Recording
from whatwhere.datasets.readers.nsd import regions as nsd_regions
from whatwhere.models.model import Features
from whatwhere.world import cortex


@dataclass(frozen=True)
class Simulated:
    dataset: Dataset
    causes: dict[str, Features]
    """The true model of the "ventral" and of the "dorsal" areas."""
    ceiling: float
    """The share of a unit's variance, after averaging the repeats, that is signal."""


def simulate(
    species: str = "mouse", *, seed: int = 0, size: int = 64, **changes: float
) -> Simulated:
    """A simulated cortex that follows the generated world's own causes.

    Ventral areas follow shape, texture and colour. Dorsal areas follow the object's motion in clips
    ("mouse"), or the 3D layout of stills ("human"). `changes` may set n_stimuli, n_subjects,
    n_repeats, n_units (in each area) and noise (of one trial, where the signal is 1).
    """
    made = cortex.simulate(species, seed=seed, size=size, **changes)
    dataset = Dataset.from_arrays(
        made.stimuli,
        made.responses,
        areas=made.areas,
        depth=made.depth,
        streams=made.streams,
        name=f"simulated-{species}",
        simulated=True,
    )
    ids = [f"scene{index:03}" for index in range(len(made.stimuli))]
    named = [
        replace(stimulus, name=name) for stimulus, name in zip(dataset.stimuli, ids, strict=True)
    ]
    causes = {
        stream: Features({"causes": values}, name=f"{stream} causes", ids=ids)
        for stream, values in made.causes.items()
    }
    if species == "human":
        dataset = replace(
            dataset, subjects={name: _on_the_surface(own) for name, own in dataset.subjects.items()}
        )
    return Simulated(replace(dataset, stimuli=named), causes, made.ceiling)


def _on_the_surface(recording: Recording | Matrices) -> Recording:
    """So that maps can be drawn: a patch of the left hemisphere for each area, with no claim to anatomy."""
    assert isinstance(recording, Recording)
    points, faces = flat_surface()
    free, index = (
        np.unique(faces[faces < points.shape[1]]),
        np.empty(recording.responses.shape[1], int),
    )
    for area, units in recording.areas.items():
        middle = [-70 if area.startswith("mid") else -120, 35 if area.endswith("parietal") else -45]
        nearest = np.argsort(np.linalg.norm(points[0, free] - middle, axis=1))
        index[units], free = np.resize(free[nearest], len(units)), free[nearest[len(units) :]]
    return replace(
        recording, space=nsd_regions.space(index, (2, nsd_regions.N_VERTICES), recording.areas)
    )
