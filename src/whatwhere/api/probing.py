"""Probing what a model's pathways hold."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from whatwhere.analysis import probe as analysis
from whatwhere.analysis.correspondence import CORRESPONDENCE, correspondence
from whatwhere.analysis.probe_tasks import TASKS, Request
from whatwhere.api.result import Folder, Result, check_output
from whatwhere.errors import InputError, require_known
from whatwhere.features.depth import Depth
from whatwhere.features.extractor import Extractor
from whatwhere.models.load import ModelLike, load_model
from whatwhere.models.untrained import untrained_twin
from whatwhere.storage.memory import Budget
from whatwhere.training.run_folder import CONFIG
from whatwhere.vocabulary import UNTRAINED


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
        For a GRNN, "correspondence": finding the same point in two held-out views.
    data
        CIFAR-10, or a folder that holds a folder of images for each class. For correspondence,
        posed RGB-D or "world"; by default what the run was trained on.
    samples
        How many stimuli to use, for training and testing together.
    shuffle
        Shuffle the labels, as a check that the probe finds nothing.
    depth_model
        For a GRNN on images without depth: a Hugging Face name or a local folder. By default
        MiDaS (Intel/dpt-large).
    """
    require_known("task", task, [*TASKS, CORRESPONDENCE])
    if data is not None and task not in ("objects", CORRESPONDENCE):
        raise InputError(f"The {task} probe makes its own stimuli, and takes no data.")
    check_output(out)
    budget, loaded = Budget(memory), load_model(model, seed=seed)
    if loaded.name == UNTRAINED:
        loaded = replace(loaded, name=f"{UNTRAINED} (given)")
    if task == CORRESPONDENCE:
        source = _training_data(model) if data is None else str(data)
        pair = (loaded, untrained_twin(loaded, seed))
        return Result.of(correspondence(pair, source, samples, seed, device, shuffle=shuffle), out)
    request = Request(
        loaded.frames or 1, None if data is None else Path(data).expanduser(), samples, seed
    )
    stimuli = TASKS[task](request)
    depth = Depth([s for trials in stimuli.trials for s in trials.stimuli], depth_model, device)
    extractors = [
        Extractor(
            network, layers=layers, readout="pooled", device=device, budget=budget, depth=depth
        )
        for network in (loaded, untrained_twin(loaded, seed))
    ]
    return Result.of(analysis.probe(extractors, task, stimuli, shuffle=shuffle, seed=seed), out)


def _training_data(model: ModelLike) -> str:
    """Of a run folder, or of the run that a weights file is in."""
    if isinstance(model, str | os.PathLike):
        path = Path(model).expanduser()
        for folder in (path, *path.parents[:2]):
            if (folder / CONFIG).exists():
                return str(json.loads((folder / CONFIG).read_text("utf-8"))["data"])
    raise InputError("The correspondence probe needs a GRNN's run folder, or --data.")
