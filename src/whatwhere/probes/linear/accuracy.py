"""Linear probes: what a classifier can read from each pathway, beside the untrained network."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from whatwhere._utils.arrays import IntArray, generator
from whatwhere._utils.errors import InputError
from whatwhere._utils.parallel import thread_map
from whatwhere.datasets.stimuli.collect import fingerprint
from whatwhere.features.depth import Depth
from whatwhere.features.extractor import Extractor
from whatwhere.probes.features import load_features, pathway_layers
from whatwhere.probes.linear.result import LinearProbe
from whatwhere.probes.linear.stimuli import (
    Condition,
    CurvePoint,
    StimulusSet,
    generated_shapes,
    object_images,
    random_dots,
)
from whatwhere.probes.request import ACCURACY_COLUMNS, ProbeRequest, probe_record
from whatwhere.results.tables import table_of
from whatwhere.stats.classification import Accuracy, linear_accuracy

MIN_TRIALS = 10


def probe_motion(request: ProbeRequest) -> LinearProbe:
    """Read the direction of random dots."""
    n_frames = request.model.frames or 1
    return _probe(request, random_dots(n_frames, request.samples, request.seed))


def probe_objects(request: ProbeRequest) -> LinearProbe:
    """Read the class of the user's images."""
    if request.data is None:
        raise InputError(
            "The objects probe needs --data: CIFAR-10, or a folder of images for each class."
        )
    path = Path(request.data).expanduser()
    return _probe(request, object_images(path, request.samples, request.seed))


def probe_shape(request: ProbeRequest) -> LinearProbe:
    """Read the shape in generated scenes."""
    n_frames = request.model.frames or 1
    return _probe(request, generated_shapes(n_frames, request.samples, request.seed))


def _probe(request: ProbeRequest, stimulus_set: StimulusSet) -> LinearProbe:
    stimuli = [stimulus for condition in stimulus_set.conditions for stimulus in condition.stimuli]
    depth = Depth(stimuli, request.depth_model, request.device, cache=request.cache)
    extractors = request.extractors(depth)
    return linear_probe(extractors, stimulus_set, shuffle=request.shuffle, seed=request.seed)


def linear_probe(
    extractors: Sequence[Extractor], stimulus_set: StimulusSet, *, shuffle: bool, seed: int
) -> LinearProbe:
    """Fit and test a classifier for each model, condition and layer."""
    conditions = stimulus_set.conditions
    for condition in conditions:
        _require_enough_trials(condition, stimulus_set.name)
    digests = [fingerprint(condition.stimuli) for condition in conditions]
    rows = []
    for extractor in extractors:
        for condition, digest in zip(conditions, digests, strict=True):
            labels = _shuffled_labels(condition, seed) if shuffle else condition.labels
            for row in _accuracy_rows(extractor, condition, digest, labels):
                rows.append({"model": extractor.name, "task": stimulus_set.task, **row})

    main_rows = [row for row in rows if row["is_main"]]
    tables = {
        "probe": table_of(main_rows, "model pathway task layer", ACCURACY_COLUMNS),
        "curves": table_of(rows, "model pathway task layer curve", f"x {ACCURACY_COLUMNS}"),
    }
    settings = {
        "task": stimulus_set.task,
        "description": stimulus_set.description,
        "shuffle": shuffle,
        "n_train": stimulus_set.main_condition.n_train,
        "n_test": stimulus_set.main_condition.n_test,
    }
    dataset = {
        "name": stimulus_set.name,
        "citations": list(stimulus_set.citations),
        "stimuli_digest": digests,
    }
    models = {extractor.name: extractor.record() for extractor in extractors}
    return LinearProbe(tables, probe_record(seed, settings, dataset, models))


def _require_enough_trials(condition: Condition, name: str) -> None:
    n_classes = len(set(condition.labels[: condition.n_train]))
    if n_classes < 2 or min(condition.n_train, condition.n_test) < MIN_TRIALS:
        raise InputError(
            f"A probe needs two classes, and {MIN_TRIALS} stimuli each for training and testing; "
            f"{name} has {condition.n_train} and {condition.n_test}."
        )


def _shuffled_labels(condition: Condition, seed: int) -> IntArray:
    """Shuffled within the training and within the test trials, so that chance stays the same."""
    labels = condition.labels.copy()
    rng = generator(seed, "labels")
    rng.shuffle(labels[: condition.n_train])
    rng.shuffle(labels[condition.n_train :])
    return labels


def _accuracy_rows(
    extractor: Extractor, condition: Condition, digest: str, labels: IntArray
) -> list[dict[str, Any]]:
    """A row for each point of each pathway's curves."""
    layers_of = pathway_layers(extractor)
    tests = []
    for pathway, layers in layers_of.items():
        tests += [(pathway, layers[-1], point) for point in condition.points]
        if condition.is_main:
            for depth, layer in enumerate(layers, 1):
                tests.append((pathway, layer, CurvePoint("depth", depth)))

    # Pathways share layers, and curves share points: each classifier is fitted once.
    fits = list(dict.fromkeys((layer, point.n_blocks) for _, layer, point in tests))
    needed_layers = list(dict.fromkeys(layer for layer, _ in fits))
    features = load_features(extractor, condition.stimuli, digest, needed_layers)

    def fit_and_test(fit: tuple[str, int]) -> Accuracy:
        layer, n_blocks = fit
        by_block = features[layer].reshape(len(labels), condition.n_blocks, -1)
        return linear_accuracy(by_block[:, :n_blocks].mean(axis=1), labels, condition.n_train)

    with threadpool_limits(1):
        accuracies = dict(zip(fits, thread_map(fit_and_test, fits), strict=True))
    return [
        {
            "pathway": pathway,
            "layer": layer,
            "curve": point.curve,
            "x": point.x,
            "is_main": point.curve == "depth" and layer == layers_of[pathway][-1],
            **asdict(accuracies[layer, point.n_blocks]),
        }
        for pathway, layer, point in tests
    ]
