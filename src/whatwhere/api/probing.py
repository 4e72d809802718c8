"""Probing what a model's pathways hold."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from whatwhere.analysis import probe as analysis
from whatwhere.analysis.probe_tasks import TASKS, Request
from whatwhere.api.result import Folder, Result, check_output
from whatwhere.errors import InputError, require_known
from whatwhere.features.extractor import Extractor
from whatwhere.models.load import ModelLike, load_model
from whatwhere.models.untrained import untrained_twin
from whatwhere.storage.memory import Budget
from whatwhere.vocabulary import UNTRAINED


def probe(
    model: ModelLike,
    task: str = "motion",
    *,
    data: Folder | None = None,
    layers: Sequence[str] | None = None,
    samples: int | None = None,
    shuffle: bool = False,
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
    data
        CIFAR-10, or a folder that holds a folder of images for each class.
    samples
        How many stimuli to use, for training and testing together.
    shuffle
        Shuffle the labels, as a check that the probe finds nothing.
    """
    require_known("task", task, TASKS)
    if data is not None and task != "objects":
        raise InputError(f"The {task} probe makes its own stimuli, and takes no data.")
    check_output(out)
    budget, loaded = Budget(memory), load_model(model, seed=seed)
    if loaded.name == UNTRAINED:
        loaded = replace(loaded, name=f"{UNTRAINED} (given)")
    request = Request(
        loaded.frames or 1, None if data is None else Path(data).expanduser(), samples, seed
    )
    stimuli = TASKS[task](request)
    extractors = [
        Extractor(network, layers=layers, readout="pooled", device=device, budget=budget)
        for network in (loaded, untrained_twin(loaded, seed))
    ]
    return Result.of(analysis.probe(extractors, task, stimuli, shuffle=shuffle, seed=seed), out)
