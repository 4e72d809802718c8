"""Probing what a model's pathways hold."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from whatwhere._storage.memory import Budget
from whatwhere._utils.devices import choose_device
from whatwhere._utils.errors import InputError, require_known
from whatwhere._utils.vocabulary import UNTRAINED, WORLD
from whatwhere.features.depth import Depth
from whatwhere.features.extractor import Extractor
from whatwhere.models.fingerprint import weights_digest
from whatwhere.models.load import ModelLike, is_run, load_model
from whatwhere.models.model import Model
from whatwhere.models.sources.untrained import untrained_twin
from whatwhere.probes.correspondence.matching import CORRESPONDENCE, correspondence
from whatwhere.probes.linear import accuracy as analysis
from whatwhere.probes.linear.tasks import TASKS, Request
from whatwhere.probes.prediction.accuracy import N_CLIPS, PREDICTION, prediction
from whatwhere.probes.prediction.trials import TRAINED, step_trials
from whatwhere.probes.specialisation.index import SPECIALISATION, specialisation
from whatwhere.results.result import Folder, Result, check_output
from whatwhere.training.run_folder import CONFIG, read_config


def probe(
    model: ModelLike,
    task: str = "motion",
    *,
    data: Folder | None = None,
    layers: Sequence[str] | None = None,
    samples: int | None = None,
    shuffle: bool = False,
    depth_model: str | None = None,
    seed: int = 0,
    device: str | None = None,
    memory: str | int | None = None,
    out: Folder | None = None,
) -> Result:
    """Read a task from each pathway with a linear classifier, beside the untrained network.

    Parameters
    ----------
    task
        "motion" (random dots), "objects" (the images of `data`) or "shape" (generated scenes).
        "specialisation": how far the pathways divide into shape and motion. For a cpc or frames
        run, "prediction": its step accuracy.
        For a GRNN, "correspondence": finding the same point in two held-out views.
    data
        CIFAR-10, or a folder that holds a folder of images for each class. For prediction and
        correspondence, videos or posed RGB-D, or "world"; by default what the run was trained on.
    samples
        How many stimuli to use, for training and testing together.
    shuffle
        Shuffle the labels, as a check that the probe finds nothing.
    depth_model
        For a GRNN on images without depth: a Hugging Face name or a local folder. By default
        MiDaS (Intel/dpt-large).
    """
    require_known("task", task, [*TASKS, SPECIALISATION, PREDICTION, CORRESPONDENCE])
    if data is not None and task not in ("objects", PREDICTION, CORRESPONDENCE):
        raise InputError(f"The {task} probe makes its own stimuli, and takes no data.")
    check_output(out)
    budget, loaded = Budget(memory), load_model(model, seed=seed)
    if loaded.name == UNTRAINED:
        loaded = replace(loaded, name=f"{UNTRAINED} (given)")
    if task == PREDICTION:
        if shuffle:
            raise InputError(
                "The prediction probe has no labels to shuffle; it has its own controls."
            )
        return predicted_steps(loaded, model, data, samples, seed, device).saved_to(out)
    pair = (loaded, untrained_twin(loaded, seed))
    if task == CORRESPONDENCE:
        source = read_config(_run_folder(model, task))["data"] if data is None else str(data)
        return correspondence(pair, source, samples, seed, device, shuffle=shuffle).saved_to(out)

    def extractors(depth: Depth | None) -> list[Extractor]:
        return [
            Extractor(
                own, layers=layers, readout="pooled", device=device, budget=budget, depth=depth
            )
            for own in pair
        ]

    if task == SPECIALISATION:
        return specialisation(extractors(None), samples, shuffle=shuffle, seed=seed).saved_to(out)
    request = Request(
        loaded.frames or 1, None if data is None else Path(data).expanduser(), samples, seed
    )
    stimuli = TASKS[task](request)
    depth = Depth([s for trials in stimuli.trials for s in trials.stimuli], depth_model, device)
    return analysis.probe(extractors(depth), task, stimuli, shuffle=shuffle, seed=seed).saved_to(
        out
    )


def predicted_steps(
    model: Model,
    path: ModelLike,
    data: Folder | None,
    n_clips: int | None,
    seed: int,
    device: str | None,
) -> Result:
    """`path` is where `model` was loaded from."""
    folder = _run_folder(path, PREDICTION)
    source = read_config(folder)["data"] if data is None else str(data)
    found, sources = step_trials(
        Path(str(path)).expanduser(),
        folder,
        source,
        n_clips or N_CLIPS,
        seed,
        choose_device(device),
    )
    return prediction(
        {model.name: found.pop(TRAINED), **found},
        sources,
        "the generated world" if source == WORLD else Path(source).name,
        {model.name: {"weights_digest": weights_digest(model.module)}},
        seed,
    )


def _run_folder(model: ModelLike, task: str) -> Path:
    """The model's own, or the one that its weights file is in."""
    if isinstance(model, str | os.PathLike) and is_run(path := Path(model).expanduser()):
        for folder in (path, *path.parents[:2]):
            if (folder / CONFIG).exists():
                return folder
    raise InputError(
        f"The {task} probe needs the path of a run" + ", or --data" * (task == CORRESPONDENCE) + "."
    )
