"""A simulated cortex. Its units are noisy linear read-outs of the causes of the generated world."""

from dataclasses import dataclass, fields, replace

import numpy as np

from whatwhere._utils.arrays import FloatArray, Pixels, generator
from whatwhere._utils.errors import require_known
from whatwhere.world.render import render
from whatwhere.world.scenes import SHAPES, TEXTURES, Scenes, unseen_scenes


@dataclass(frozen=True)
class Experiment:
    """The design of a simulated experiment."""

    streams: dict[str, str]
    """Each area's stream."""
    n_frames: int
    n_stimuli: int
    n_subjects: int
    n_repeats: int
    n_units: int
    """In each area."""
    noise: float
    """The standard deviation of one trial's noise, where a unit's signal has 1."""


SPECIES = {
    "mouse": Experiment(
        streams={
            "VISp": "ventral",
            "VISl": "ventral",
            "VISpm": "ventral",
            "VISal": "dorsal",
            "VISam": "dorsal",
        },
        n_frames=5,
        n_stimuli=80,
        n_subjects=3,
        n_repeats=10,
        n_units=100,
        noise=2.0,
    ),
    "human": Experiment(
        streams={
            "midventral": "ventral",
            "ventral": "ventral",
            "midparietal": "dorsal",
            "parietal": "dorsal",
        },
        n_frames=1,
        n_stimuli=600,
        n_subjects=4,
        n_repeats=3,
        n_units=100,
        noise=1.2,
    ),
}


@dataclass(frozen=True)
class Simulation:
    """The arrays of a simulated experiment."""

    stimuli: Pixels
    """(n_stimuli, n_frames, size, size, 3)"""
    depth: FloatArray | None
    """(n_stimuli, size, size), for stills."""
    causes: dict[str, FloatArray]
    """For each stream, the (n_stimuli, n_causes) that drive it."""
    responses: dict[str, FloatArray]
    """For each subject, (n_repeats, n_stimuli, n_units)."""
    areas: list[str]
    """Of each unit."""
    streams: dict[str, str]
    """Of each area."""
    ceiling: float
    """The share of a unit's variance, after averaging the repeats, that is signal."""


def simulate(species: str, *, seed: int = 0, size: int = 64, **changes: float) -> Simulation:
    """Simulate the `Experiment` of a species, with `changes` to its fields.

    A "mouse" sees clips in one room, and its dorsal areas follow the object's motion. A "human"
    sees stills in many rooms, and its dorsal areas follow the layout.
    """
    require_known("simulated species", species, SPECIES)
    for name in changes:
        require_known("option of a simulation", name, [field.name for field in fields(Experiment)])
    experiment = replace(SPECIES[species], **changes)  # type: ignore[arg-type]
    shows_clips = experiment.n_frames > 1

    scenes = unseen_scenes(experiment.n_stimuli, seed, "cortex")
    if shows_clips:
        scenes = _in_one_room(scenes)
        where = [scenes.velocity]
    else:
        where = [scenes.position, scenes.room[:, 0, :2], scenes.room[:, 1]]
    what = [np.eye(len(SHAPES))[scenes.shape], np.eye(len(TEXTURES))[scenes.texture], scenes.colour]
    causes = {"ventral": _balanced_causes(what), "dorsal": _balanced_causes(where)}

    responses = {}
    for number in range(1, experiment.n_subjects + 1):
        rng = generator(seed, "subject", number)
        responses[f"simulated-{species}{number}"] = _responses(experiment, causes, rng)

    rendering = render(scenes, experiment.n_frames, size)
    return Simulation(
        stimuli=rendering.colour,
        depth=None if shows_clips else rendering.depth[:, 0],
        causes=causes,
        responses=responses,
        areas=[area for area in experiment.streams for _ in range(experiment.n_units)],
        streams=experiment.streams,
        ceiling=1 / (1 + experiment.noise**2 / experiment.n_repeats),
    )


def _in_one_room(scenes: Scenes) -> Scenes:
    """As in an experiment: one room, a still camera, and every object starting from one spot."""
    first = scenes[np.zeros(len(scenes), int)]
    still = np.zeros_like(scenes.camera_velocity)
    return replace(
        scenes,
        position=first.position,
        radius=first.radius,
        room=first.room,
        decor=first.decor,
        props=first.props,
        camera_velocity=still,
        camera_spin=still,
    )


def _balanced_causes(groups: list[FloatArray]) -> FloatArray:
    """(n_stimuli, 2 * n_causes): groups of equal variance, and then the same with the sign turned.

    With those mirror images every stimulus has a mean of zero, as it does over many randomly tuned
    units, so the causes have the same similarity matrix as the cortex that they drive.
    """
    scaled = []
    for group in groups:
        centred = group - group.mean(axis=0)
        scaled.append(centred / np.sqrt(group.var(axis=0).sum()))
    causes = np.hstack(scaled)
    return np.hstack([causes, -causes])


def _responses(
    experiment: Experiment, causes: dict[str, FloatArray], rng: np.random.Generator
) -> FloatArray:
    """(n_repeats, n_stimuli, n_units) of one subject, area by area."""
    areas = [
        _signal(causes[stream], experiment.n_units, rng) for stream in experiment.streams.values()
    ]
    signal = np.hstack(areas)
    noise = experiment.noise * rng.normal(size=(experiment.n_repeats, *signal.shape))
    return (signal + noise).astype(np.float32)


def _signal(causes: FloatArray, n_units: int, rng: np.random.Generator) -> FloatArray:
    """(n_stimuli, n_units): randomly tuned units, each of variance 1."""
    # Orthogonal tuning: the units together weigh no cause above another.
    weights = rng.normal(size=(causes.shape[1], n_units))
    left, _, right = np.linalg.svd(weights, full_matrices=False)
    signal = causes @ left @ right
    return signal / signal.std(axis=0)
