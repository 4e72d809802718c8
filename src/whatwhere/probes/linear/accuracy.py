"""Linear probes: what a classifier can read from each pathway, beside the untrained network."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from whatwhere._utils.arrays import FloatArray, generator
from whatwhere._utils.errors import InputError
from whatwhere._utils.parallel import thread_map
from whatwhere._utils.vocabulary import SHARED
from whatwhere.datasets.stimuli.collect import Stimulus, fingerprint
from whatwhere.features.extractor import Extractor
from whatwhere.probes.linear.result import LinearProbe
from whatwhere.probes.linear.tasks import Task, Trials
from whatwhere.results.record import probe_record
from whatwhere.results.tables import table_of
from whatwhere.stats.classification import linear_accuracy

MIN_TRIALS = 10
_NUMBERS = "accuracy low high chance"


def probe(
    extractors: Sequence[Extractor], kind: str, task: Task, *, shuffle: bool, seed: int
) -> LinearProbe:
    for trials in task.trials:
        n_test = len(trials.labels) - trials.n_train
        if (
            min(trials.n_train, n_test) < MIN_TRIALS
            or len(set(trials.labels[: trials.n_train])) < 2
        ):
            raise InputError(
                f"A probe needs two classes, and {MIN_TRIALS} stimuli each for training "
                "and testing; "
                f"{task.name} has {trials.n_train} and {n_test}."
            )
    digests = [fingerprint(trials.stimuli) for trials in task.trials]
    rows = [
        {"model": extractor.name, "task": kind, **row}
        for extractor in extractors
        for trials, known in zip(task.trials, digests, strict=True)
        for row in _rows(extractor, trials, known, seed if shuffle else None)
    ]
    main = next(trials for trials in task.trials if trials.headline)
    tables = {
        "probe": table_of([r for r in rows if r["headline"]], "model pathway task layer", _NUMBERS),
        "curves": table_of(rows, "model pathway task layer curve", f"x {_NUMBERS}"),
    }
    settings = {
        "task": kind,
        "description": task.description,
        "shuffle": shuffle,
        "n_train": main.n_train,
        "n_test": len(main.labels) - main.n_train,
    }
    data = {"name": task.name, "citations": list(task.citations), "stimuli_digest": digests}
    models = {extractor.name: extractor.record() for extractor in extractors}
    return LinearProbe(tables, probe_record(seed, settings, data, models))


def pooled_features(
    extractor: Extractor, stimuli: Sequence[Stimulus], digest: str, layers: Sequence[str]
) -> dict[str, FloatArray]:
    features = {name: stored.load() for name, stored in extractor.stored(stimuli, digest, layers)}
    if not all(np.isfinite(values).all() for values in features.values()):
        raise InputError(f"{extractor.name} gives values that are not finite.")
    return features


def _rows(
    extractor: Extractor, trials: Trials, digest: str, shuffle_seed: int | None
) -> Iterator[dict[str, Any]]:
    labels = trials.labels.copy()
    if shuffle_seed is not None:
        rng = generator(shuffle_seed, "labels")
        rng.shuffle(labels[: trials.n_train])
        rng.shuffle(labels[trials.n_train :])
    rows: list[tuple[dict[str, Any], int]] = []
    for pathway, layers in _pathways(extractor).items():
        points = [(layers[-1], *point) for point in trials.points]
        points += [
            (layer, "depth", depth, 1) for depth, layer in enumerate(layers, 1) if trials.headline
        ]
        for layer, curve, x, n_blocks in points:
            headline = curve == "depth" and layer == layers[-1]
            rows.append(
                (
                    {
                        "pathway": pathway,
                        "layer": layer,
                        "curve": curve,
                        "x": x,
                        "headline": headline,
                    },
                    n_blocks,
                )
            )
    fits = list(dict.fromkeys((row["layer"], n_blocks) for row, n_blocks in rows))
    needed = list(dict.fromkeys(layer for layer, _ in fits))
    features = {
        name: values.reshape(len(labels), trials.n_blocks, -1)
        for name, values in pooled_features(extractor, trials.stimuli, digest, needed).items()
    }
    with threadpool_limits(1):
        found = thread_map(
            lambda fit: linear_accuracy(
                features[fit[0]][:, : fit[1]].mean(axis=1), labels, trials.n_train
            ),
            fits,
        )
    for row, n_blocks in rows:
        yield row | vars(found[fits.index((row["layer"], n_blocks))])


def pathway_ends(extractor: Extractor) -> dict[str, str]:
    return {pathway: layers[-1] for pathway, layers in _pathways(extractor).items()}


def _pathways(extractor: Extractor) -> dict[str, list[str]]:
    """The layers along each pathway, up to its own last one."""
    owners = {layer: extractor.pathway(layer) for layer in extractor.layers}
    along = {}
    for pathway in [name for name in dict.fromkeys(owners.values()) if name != SHARED] or [SHARED]:
        layers = [layer for layer, owner in owners.items() if owner in (pathway, SHARED)]
        while owners[layers[-1]] != pathway:
            layers.pop()
        along[pathway] = layers
    return along
