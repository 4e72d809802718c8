"""What each pathway tells: shape across unseen motions, and motion across unseen shapes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray, generator
from whatwhere._utils.errors import InputError
from whatwhere._utils.parallel import thread_map
from whatwhere.datasets.stimuli.collect import as_stimuli, fingerprint
from whatwhere.features.extractor import Extractor
from whatwhere.probes.linear.accuracy import pathway_ends, pooled_features
from whatwhere.probes.specialisation.result import Specialisation
from whatwhere.results.record import probe_record
from whatwhere.results.tables import table_of
from whatwhere.stats.classification import linear_answers
from whatwhere.stats.dissociation import MIN_GROUPS, Dissociation, dissociation
from whatwhere.world.render import render
from whatwhere.world.scenes import SHAPES, Scenes, sample_scenes

SPECIALISATION = "specialisation"
N_DIRECTIONS, N_SAMPLES = 8, 3072
_CELLS = len(SHAPES) * N_DIRECTIONS
_N_GROUPS = 12
_TASKS = ("shape", "motion")
_FRAMES = 5


def crossed_scenes(n_repeats: int, n_frames: int, seed: int) -> Scenes:
    """Every shape in every direction, before a still camera; a clip of any length goes as far."""
    number = np.arange(n_repeats * _CELLS)
    scenes = sample_scenes(len(number), int(generator(seed, SPECIALISATION).integers(2**62)))
    heading, pace = number // len(SHAPES) * 2 * np.pi / N_DIRECTIONS, _FRAMES / n_frames
    speed, still = np.hypot(*scenes.velocity[:, :2].T), np.zeros((len(number), 3))
    velocity = [speed * np.cos(heading), speed * np.sin(heading), scenes.velocity[:, 2]]
    return replace(
        scenes,
        shape=number % len(SHAPES),
        velocity=pace * np.column_stack(velocity),
        spin=pace * scenes.spin,
        camera_velocity=still,
        camera_spin=still,
    )


def across(features: FloatArray, labels: IntArray, other: IntArray) -> float:
    """The accuracy of classifiers that never met the tested clips' values of `other`."""
    right = [
        linear_answers(features[~tested], labels[~tested], features[tested]) == labels[tested]
        for tested in (other % 2 == 0, other % 2 == 1)
    ]
    return float(np.concatenate(right).mean())


def shape_against_motion(pathways: Sequence[FloatArray], scenes: Scenes) -> Dissociation:
    """From each pathway's features of `crossed_scenes`."""

    def accuracy(used: BoolArray) -> FloatArray:
        labels = scenes.shape[used], scenes.direction[used]
        tasks = [(own[used], *pair) for own in pathways for pair in (labels, labels[::-1])]
        return np.reshape(thread_map(lambda task: across(*task), tasks), (-1, 2))

    with threadpool_limits(1):
        return dissociation(accuracy, np.arange(len(scenes)) // _CELLS % _N_GROUPS)


def specialisation(
    extractors: Sequence[Extractor], n_samples: int | None, *, shuffle: bool, seed: int
) -> Specialisation:
    ends = [pathway_ends(extractor) for extractor in extractors]
    if lacking := [e.name for e, own in zip(extractors, ends, strict=True) if len(own) < 2]:
        raise InputError(f"Specialisation compares pathways, and {lacking[0]} has only one.")
    if (n_repeats := (n_samples or N_SAMPLES) // _CELLS) < MIN_GROUPS:
        raise InputError(
            f"Specialisation needs at least {MIN_GROUPS * _CELLS} samples, not {n_samples}."
        )
    n_frames = max(_FRAMES, *(extractor.model.frames or 1 for extractor in extractors))
    scenes = crossed_scenes(n_repeats, n_frames, seed)
    stimuli = as_stimuli(render(scenes, n_frames).colour)
    digest = fingerprint(stimuli)
    order = generator(seed, "labels").permutation(len(scenes)) if shuffle else slice(None)
    accuracies: list[dict[str, Any]] = []
    indices = []
    for extractor, own in zip(extractors, ends, strict=True):
        features = pooled_features(extractor, stimuli, digest, list(own.values()))
        found = shape_against_motion([features[layer][order] for layer in own.values()], scenes)
        accuracies += [
            {"model": extractor.name, "pathway": pathway, "task": task, "layer": layer}
            | {"accuracy": each.value, "low": max(each.low, 0), "high": min(each.high, 1)}
            | {"chance": 1 / N_DIRECTIONS}
            for (pathway, layer), both in zip(own.items(), found.accuracies, strict=True)
            for task, each in zip(_TASKS, both, strict=True)
        ]
        indices.append(
            {
                "model": extractor.name,
                "outcome": "split" if found.double else "no split",
                **{
                    f"{t}_pathway": list(own)[p]
                    for t, p in zip(_TASKS, found.pathways, strict=True)
                },
                **{f"{t}_lead": lead.value for t, lead in zip(_TASKS, found.leads, strict=True)},
                "index": found.index.value,
                "low": found.index.low,
                "high": found.index.high,
            }
        )
    tables = {
        SPECIALISATION: table_of(
            indices,
            "model outcome shape_pathway motion_pathway",
            "shape_lead motion_lead index low high",
        ),
        "probe": table_of(accuracies, "model pathway task layer", "accuracy low high chance"),
    }
    settings = {"task": SPECIALISATION, "shuffle": shuffle, "n_samples": len(scenes)}
    data = {"name": "generated moving shapes", "stimuli_digest": [digest]}
    models = {extractor.name: extractor.record() for extractor in extractors}
    return Specialisation(tables, probe_record(seed, settings, data, models))
