"""The labelled stimuli of the linear probes: random dots, images of objects, generated shapes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from whatwhere._utils import references
from whatwhere._utils.arrays import IntArray, generator
from whatwhere.datasets.stimuli.collect import Stimulus, as_stimuli
from whatwhere.training.data.labelled_images import read_labelled
from whatwhere.world import dots
from whatwhere.world.render import render
from whatwhere.world.scenes import SHAPES, unseen_scenes

COHERENCES = (20, 50, 100)
"""Percent."""
DURATIONS = (5, 10, 15, 20, 30, 40)
"""Frames."""
_DURATION_COHERENCE = 50
"""The coherence at which duration is varied."""
_MIN_BLOCK_FRAMES = 5
_N_DOT_CLIPS = 480
_N_SHAPE_CLIPS = 1600


class CurvePoint(NamedTuple):
    """A place on a curve of accuracy, and how many blocks of each clip are seen there."""

    curve: str
    x: float
    n_blocks: int = 1


@dataclass(frozen=True)
class Condition:
    """Labelled trials. The first `n_train` train the classifier, and the rest test it."""

    stimuli: list[Stimulus]
    """`n_blocks` in a row for each trial."""
    labels: IntArray
    """(n_trials,)"""
    n_train: int
    n_blocks: int = 1
    points: tuple[CurvePoint, ...] = ()
    """Where each pathway's last layer is tested."""
    is_main: bool = True
    """The main condition tests every layer, and gives the result's main table."""

    @property
    def n_test(self) -> int:
        return len(self.labels) - self.n_train


@dataclass(frozen=True)
class StimulusSet:
    """The conditions of one task."""

    task: str
    name: str
    conditions: list[Condition]
    description: str
    """What the classifier tells, for the methods text."""
    citations: tuple[str, ...] = ()

    @property
    def main_condition(self) -> Condition:
        return next(condition for condition in self.conditions if condition.is_main)


def random_dots(n_frames: int, n_samples: int | None, seed: int) -> StimulusSet:
    """Dots at each coherence, labelled by direction, for a model that takes `n_frames` at once."""
    direction = np.arange(n_samples or _N_DOT_CLIPS) % len(dots.DIRECTIONS)
    block_frames = max(n_frames, _MIN_BLOCK_FRAMES)
    conditions = [_dots_at(coherence, direction, block_frames, seed) for coherence in COHERENCES]
    description = (
        f"the direction of random dots (four directions; {dots.DENSITY:.1%} of {dots.SIZE} by "
        f"{dots.SIZE} pixels, {dots.DOT} pixels wide, {dots.SPEED} pixels a frame), fully coherent "
        f"and {block_frames} frames long unless stated; longer clips, at {_DURATION_COHERENCE}% "
        "coherence, were seen in blocks of that length, and their features averaged"
    )
    return StimulusSet("motion", "random dots", conditions, description, (references.BAKHTIARI,))


def _dots_at(coherence: int, direction: IntArray, block_frames: int, seed: int) -> Condition:
    """A model sees a long clip one block at a time, so that the dots keep their speed."""
    points = [CurvePoint("coherence", coherence)]
    if coherence == _DURATION_COHERENCE:
        block_counts = sorted({max(1, duration // block_frames) for duration in DURATIONS})
        points += [CurvePoint("duration", count * block_frames, count) for count in block_counts]
    n_blocks = max(point.n_blocks for point in points)
    rng = generator(seed, "dots", coherence)
    clips = dots.random_dots(direction, coherence / 100, block_frames * n_blocks, rng)
    blocks = [
        replace(clip, start=block * block_frames, stop=(block + 1) * block_frames)
        for clip in as_stimuli(clips)
        for block in range(n_blocks)
    ]
    n_train = len(direction) // 2
    return Condition(blocks, direction, n_train, n_blocks, tuple(points), is_main=coherence == 100)


def object_images(path: Path, n_samples: int | None, seed: int) -> StimulusSet:
    """Images labelled by class. A subset keeps the shares of the training and the test split."""
    splits = read_labelled(path, seed)
    n_images = sum(len(split.labels) for split in splits)
    n_used = min(n_samples or n_images, n_images)
    stimuli = []
    labels = []
    for split in splits:
        count = len(split.labels) * n_used // n_images
        order = generator(seed, "objects").permutation(len(split.labels))
        chosen = np.sort(order[:count])
        stimuli += [split.stimuli[index] for index in chosen.tolist()]
        labels.append(split.labels[chosen])
    condition = Condition(stimuli, np.concatenate(labels), n_train=len(labels[0]))
    name = path.resolve().name
    citations = (references.KRIZHEVSKY,) if "cifar" in name.lower() else ()
    description = f"the class of each image of {name}"
    return StimulusSet("objects", name, [condition], description, citations)


def generated_shapes(n_frames: int, n_samples: int | None, seed: int) -> StimulusSet:
    """Clips of the generated world, labelled by shape, with each shape equally often."""
    n_clips = n_samples or _N_SHAPE_CLIPS
    scenes = unseen_scenes(n_clips, seed, "shape probe")
    scenes = replace(scenes, shape=np.arange(n_clips) % len(SHAPES))
    clips = as_stimuli(render(scenes, n_frames).colour)
    condition = Condition(clips, scenes.shape, n_train=n_clips * 3 // 4)
    description = (
        f"which of {len(SHAPES)} shapes a generated scene holds, whatever its texture, "
        "room and motion"
    )
    return StimulusSet("shape", "generated shapes", [condition], description)
