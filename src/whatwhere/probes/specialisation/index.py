"""The specialisation probe: shape across unseen motions, and motion across unseen shapes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray, generator
from whatwhere._utils.errors import InputError
from whatwhere._utils.parallel import thread_map
from whatwhere.datasets.stimuli.collect import as_stimuli, fingerprint
from whatwhere.features.extractor import Extractor
from whatwhere.probes.features import last_layers, load_features
from whatwhere.probes.request import ACCURACY_COLUMNS, ProbeRequest, probe_record
from whatwhere.probes.specialisation.result import Specialisation
from whatwhere.results.tables import table_of
from whatwhere.stats.classification import linear_answers
from whatwhere.stats.dissociation import MIN_GROUPS, Dissociation, dissociation
from whatwhere.world.render import render
from whatwhere.world.scenes import SHAPES, Scenes, unseen_scenes

N_DIRECTIONS = 8
_N_CONDITIONS = len(SHAPES) * N_DIRECTIONS
_N_CLIPS = 3072
_N_GROUPS = 12
"""For the jackknife. Each group holds every condition."""
_MIN_FRAMES = 5


def probe_specialisation(request: ProbeRequest) -> Specialisation:
    """Measure how far the pathways of a model, and of its control, divide into shape and motion."""
    extractors = request.extractors()
    return specialisation(extractors, request.samples, shuffle=request.shuffle, seed=request.seed)


def specialisation(
    extractors: Sequence[Extractor], n_samples: int | None, *, shuffle: bool, seed: int
) -> Specialisation:
    """Read shape and direction from the last layer of each pathway of each model."""
    for extractor in extractors:
        if len(last_layers(extractor)) < 2:
            raise InputError(
                f"Specialisation compares pathways, and {extractor.name} has only one."
            )
    n_repeats = (n_samples or _N_CLIPS) // _N_CONDITIONS
    if n_repeats < MIN_GROUPS:
        raise InputError(
            f"Specialisation needs at least {MIN_GROUPS * _N_CONDITIONS} samples, not {n_samples}."
        )
    n_frames = max(_MIN_FRAMES, *(extractor.model.frames or 1 for extractor in extractors))
    scenes = crossed_scenes(n_repeats, n_frames, seed)
    stimuli = as_stimuli(render(scenes, n_frames).colour)
    digest = fingerprint(stimuli)
    order = generator(seed, "labels").permutation(len(scenes)) if shuffle else slice(None)

    index_rows = []
    accuracy_rows: list[dict[str, Any]] = []
    for extractor in extractors:
        layer_of = last_layers(extractor)
        layers = list(layer_of.values())
        features = load_features(extractor, stimuli, digest, layers)
        found = shape_against_motion([features[layer][order] for layer in layers], scenes)
        index_rows.append(_index_row(extractor.name, list(layer_of), found))
        accuracy_rows += _accuracy_rows(extractor.name, layer_of, found)

    tables = {
        "specialisation": table_of(
            index_rows,
            "model outcome shape_pathway motion_pathway",
            "shape_lead motion_lead index low high",
        ),
        "probe": table_of(accuracy_rows, "model pathway task layer", ACCURACY_COLUMNS),
    }
    settings = {"task": "specialisation", "shuffle": shuffle, "n_samples": len(scenes)}
    dataset = {"name": "generated moving shapes", "stimuli_digest": [digest]}
    models = {extractor.name: extractor.record() for extractor in extractors}
    return Specialisation(tables, probe_record(seed, settings, dataset, models))


def crossed_scenes(n_repeats: int, n_frames: int, seed: int) -> Scenes:
    """Every shape in every direction, before a still camera; a clip of any length goes as far."""
    n_scenes = n_repeats * _N_CONDITIONS
    scenes = unseen_scenes(n_scenes, seed, "specialisation")
    direction, shape = np.divmod(np.arange(n_scenes), len(SHAPES))
    heading = direction * 2 * np.pi / N_DIRECTIONS
    speed = np.hypot(scenes.velocity[:, 0], scenes.velocity[:, 1])
    approach = scenes.velocity[:, 2]
    velocity = np.column_stack([speed * np.cos(heading), speed * np.sin(heading), approach])
    pace = _MIN_FRAMES / n_frames
    still = np.zeros((n_scenes, 3))
    return replace(
        scenes,
        shape=shape,
        velocity=pace * velocity,
        spin=pace * scenes.spin,
        camera_velocity=still,
        camera_spin=still,
    )


def cross_decoding_accuracy(features: FloatArray, labels: IntArray, nuisance: IntArray) -> float:
    """Train on clips with even values of `nuisance` and test on the odd ones, and the reverse.

    `features` is (n_clips, n_features); `labels` and `nuisance` are (n_clips,).
    """
    correct = []
    for parity in (0, 1):
        test = nuisance % 2 == parity
        answers = linear_answers(features[~test], labels[~test], features[test])
        correct.append(answers == labels[test])
    return float(np.concatenate(correct).mean())


def shape_against_motion(pathways: Sequence[FloatArray], scenes: Scenes) -> Dissociation:
    """Test for a double dissociation in each pathway's (n_clips, n_features) of `crossed_scenes`."""

    def accuracies(used: BoolArray) -> FloatArray:
        """(n_pathways, 2): at shape and at direction, on the `used` clips."""
        shape = scenes.shape[used]
        direction = scenes.direction[used]
        problems = []
        for features in pathways:
            problems.append((features[used], shape, direction))
            problems.append((features[used], direction, shape))
        values = thread_map(lambda problem: cross_decoding_accuracy(*problem), problems)
        return np.reshape(values, (len(pathways), 2))

    repeat = np.arange(len(scenes)) // _N_CONDITIONS
    with threadpool_limits(1):
        return dissociation(accuracies, repeat % _N_GROUPS)


def _index_row(model: str, pathways: Sequence[str], found: Dissociation) -> dict[str, Any]:
    shape_pathway, motion_pathway = found.pathways
    shape_lead, motion_lead = found.leads
    return {
        "model": model,
        "outcome": "split" if found.double else "no split",
        "shape_pathway": pathways[shape_pathway],
        "motion_pathway": pathways[motion_pathway],
        "shape_lead": shape_lead.value,
        "motion_lead": motion_lead.value,
        "index": found.index.value,
        "low": found.index.low,
        "high": found.index.high,
    }


def _accuracy_rows(
    model: str, layer_of: dict[str, str], found: Dissociation
) -> Iterator[dict[str, Any]]:
    for pathway, accuracies in zip(layer_of, found.accuracies, strict=True):
        for task, accuracy in zip(("shape", "motion"), accuracies, strict=True):
            yield {
                "model": model,
                "pathway": pathway,
                "task": task,
                "layer": layer_of[pathway],
                "accuracy": accuracy.value,
                "low": accuracy.low,
                "high": accuracy.high,
                "chance": 1 / N_DIRECTIONS,
            }
