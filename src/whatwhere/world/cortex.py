"""A simulated cortex. Its units are noisy linear read-outs of the world's own causes."""

from dataclasses import dataclass, replace

import numpy as np

from whatwhere._utils.arrays import FloatArray, Pixels, generator
from whatwhere._utils.errors import require_known
from whatwhere.world.render import render
from whatwhere.world.scenes import SHAPES, TEXTURES, Scenes, sample_scenes


@dataclass(frozen=True)
class Species:
    streams: dict[str, str]
    n_frames: int
    n_stimuli: int
    n_subjects: int
    n_repeats: int
    n_units: int
    """In each area."""
    noise: float
    """The deviation of one trial, where a unit's signal has deviation 1."""


SPECIES = {
    "mouse": Species(
        {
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
    "human": Species(
        {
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
    ceiling: float
    """The share of a unit's variance, after averaging the repeats, that is signal."""


def simulate(species: str, *, seed: int = 0, size: int = 64, **changes: float) -> Simulation:
    """A "mouse" sees clips in one room, and its dorsal areas follow the object's motion. A "human"
    sees stills in many rooms, and its dorsal areas follow the layout. `changes` are to `Species`.
    """
    require_known("simulated species", species, SPECIES)
    plan = replace(SPECIES[species], **changes)  # type: ignore[arg-type]
    # Not the scenes of ``sample_scenes(n, seed)``, which a model may have been trained on.
    scenes = sample_scenes(plan.n_stimuli, int(generator(seed, "cortex").integers(2**62)))
    if plan.n_frames > 1:
        scenes = _in_one_place(scenes)
    where = (
        [scenes.velocity]
        if plan.n_frames > 1
        else [scenes.position, scenes.room[:, 0, :2], scenes.room[:, 1]]
    )
    what = [np.eye(len(SHAPES))[scenes.shape], np.eye(len(TEXTURES))[scenes.texture], scenes.colour]
    causes = {"ventral": _code(what), "dorsal": _code(where)}
    responses = {}
    for number in range(1, plan.n_subjects + 1):
        rng = generator(seed, "subject", number)
        signal = np.hstack(
            [_signal(causes[stream], plan.n_units, rng) for stream in plan.streams.values()]
        )
        noise = plan.noise * rng.normal(size=(plan.n_repeats, *signal.shape))
        responses[f"simulated-{species}{number}"] = (signal + noise).astype(np.float32)
    seen = render(scenes, plan.n_frames, size)
    return Simulation(
        seen.colour,
        seen.depth[:, 0] if plan.n_frames == 1 else None,
        causes,
        responses,
        [area for area in plan.streams for _ in range(plan.n_units)],
        plan.streams,
        1 / (1 + plan.noise**2 / plan.n_repeats),
    )


def _in_one_place(scenes: Scenes) -> Scenes:
    """As in an experiment: one room, a still camera, and every object starting from one spot."""
    first = scenes[np.zeros(len(scenes), int)]
    still = np.zeros_like(scenes.camera_velocity)
    kept = {name: getattr(first, name) for name in ("position", "radius", "room", "decor", "props")}
    return replace(scenes, **kept, camera_velocity=still, camera_spin=still)


def _code(groups: list[FloatArray]) -> FloatArray:
    """Each group of causes gets the same variance, and each cause a mirror image.

    With the mirrors every stimulus has a mean of zero, as it does over many randomly tuned units,
    so the causes have the same similarity matrix as the cortex that they drive.
    """
    code = np.hstack([(g - g.mean(axis=0)) / np.sqrt(g.var(axis=0).sum()) for g in groups])
    return np.hstack([code, -code])


def _signal(causes: FloatArray, n_units: int, rng: np.random.Generator) -> FloatArray:
    # Orthogonal tuning: the units together weigh no cause above another.
    left, _, right = np.linalg.svd(rng.normal(size=(causes.shape[1], n_units)), full_matrices=False)
    signal = causes @ left @ right
    return signal / signal.std(axis=0)
