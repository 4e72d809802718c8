"""The stimuli and labels of each probe."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from whatwhere._utils import references
from whatwhere._utils.arrays import IntArray, generator
from whatwhere._utils.errors import InputError
from whatwhere.datasets.stimuli.collect import Stimulus, as_stimuli
from whatwhere.training.data.labelled_images import read_labelled
from whatwhere.world import dots
from whatwhere.world.render import render
from whatwhere.world.scenes import SHAPES, sample_scenes

COHERENCES = (20, 50, 100)
DURATIONS = (5, 10, 15, 20, 30, 40)
_DURATION_COHERENCE = 50
_MIN_BLOCK = 5


@dataclass(frozen=True)
class Trials:
    """Labelled stimuli. The first `n_train` train the classifier, and the rest test it."""

    stimuli: list[Stimulus]
    """`n_blocks` in a row for each label."""
    labels: IntArray
    n_train: int
    n_blocks: int = 1
    points: tuple[tuple[str, float, int], ...] = ()
    """A curve, a place on it, and how many of the blocks are seen there."""
    headline: bool = True


@dataclass(frozen=True)
class Task:
    name: str
    trials: list[Trials]
    description: str
    citations: tuple[str, ...] = ()


@dataclass(frozen=True)
class Request:
    n_frames: int
    """That the model takes at once."""
    data: Path | None
    n_samples: int | None
    seed: int


def motion(request: Request) -> Task:
    n, block = request.n_samples or 480, max(request.n_frames, _MIN_BLOCK)
    direction = np.arange(n) % len(dots.DIRECTIONS)

    def conditions() -> Iterator[Trials]:
        for coherence in COHERENCES:
            # A model sees a long clip one block at a time, so that the dots keep their speed.
            counts = (
                sorted({max(1, d // block) for d in DURATIONS})
                if coherence == _DURATION_COHERENCE
                else []
            )
            n_blocks = max(counts, default=1)
            clips = dots.random_dots(
                direction,
                coherence / 100,
                block * n_blocks,
                generator(request.seed, "dots", coherence),
            )
            blocks = [
                replace(clip, start=b * block, stop=(b + 1) * block)
                for clip in as_stimuli(clips)
                for b in range(n_blocks)
            ]
            points = (
                ("coherence", coherence, 1),
                *(("duration", count * block, count) for count in counts),
            )
            yield Trials(blocks, direction, n // 2, n_blocks, points, headline=coherence == 100)

    description = (
        f"the direction of random dots (four directions; {dots.DENSITY:.1%} of {dots.SIZE} by "
        f"{dots.SIZE} pixels, "
        f"{dots.DOT} pixels wide, {dots.SPEED} pixels a frame), fully coherent and {block} "
        "frames long unless stated; "
        f"longer clips, at {_DURATION_COHERENCE}% coherence, were seen in blocks of that length, "
        "and their features averaged"
    )
    return Task("random dots", list(conditions()), description, (references.BAKHTIARI,))


def objects(request: Request) -> Task:
    if request.data is None:
        raise InputError(
            "The objects probe needs --data: CIFAR-10, or a folder of images for each class."
        )
    sides = read_labelled(request.data, request.seed)
    total, stimuli, labels = sum(len(side.labels) for side in sides), [], []
    for side in sides:
        count = len(side.labels) * min(request.n_samples or total, total) // total
        chosen = np.sort(generator(request.seed, "objects").permutation(len(side.labels))[:count])
        stimuli.append([side.stimuli[index] for index in chosen.tolist()])
        labels.append(side.labels[chosen])
    trials = Trials(list(itertools.chain(*stimuli)), np.concatenate(labels), len(labels[0]))
    name = request.data.resolve().name
    cited = (references.KRIZHEVSKY,) if "cifar" in name.lower() else ()
    return Task(name, [trials], f"the class of each image of {name}", cited)


def shape(request: Request) -> Task:
    n = request.n_samples or 1600
    scenes = sample_scenes(n, int(generator(request.seed, "shape probe").integers(2**62)))
    scenes = replace(scenes, shape=np.arange(n) % len(SHAPES))
    trials = Trials(as_stimuli(render(scenes, request.n_frames).colour), scenes.shape, n * 3 // 4)
    description = (
        f"which of {len(SHAPES)} shapes a generated scene holds, whatever its texture, "
        "room and motion"
    )
    return Task("generated shapes", [trials], description)


TASKS: dict[str, Callable[[Request], Task]] = {"motion": motion, "objects": objects, "shape": shape}
