"""From whatever names a model, to the model."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from whatwhere._utils.errors import InputError
from whatwhere.models.model import Features, Model
from whatwhere.models.networks.pathways import Architecture, untrained
from whatwhere.models.sources import baselines, libraries, published, runs
from whatwhere.models.sources import checkpoints as checkpoints
from whatwhere.models.sources.model_file import from_file

type ModelLike = str | os.PathLike[str] | nn.Module | Model
type Scorable = ModelLike | Features

BUILT_IN = "builtin:"
"""Before a name that a run folder has too."""
_FUNCTION = re.compile(r"(.+\.py):(\w+)")
_BASELINES = {
    "pixels": baselines.pixels,
    "gabor": baselines.gabor,
    "simclr": checkpoints.simclr,
    "slowfast": checkpoints.slowfast,
}
_UNTRAINED = {f"untrained-{n}p": Architecture(n) for n in (1, 2, 4)}
_LIBRARIES = {"timm": libraries.from_timm, "torchvision": libraries.from_torchvision}


def load_model(model: ModelLike, *, seed: int = 0) -> Model:
    """A model by name or path, or from a module. `seed` sets any weights drawn at random."""
    if isinstance(model, Model):
        return model
    if isinstance(model, nn.Module):
        return libraries.from_module(model)
    if isinstance(model, torch.export.ExportedProgram):
        raise libraries.unknown_input("an exported program")
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            f"A model is a name, a path, an nn.Module or a ww.Model, not a {type(model).__name__}."
        )
    if isinstance(model, str):
        if is_built_in(model) and (Path(model) / runs.WEIGHTS).is_file():
            raise InputError(
                f"'{model}' is both a built-in model and a run folder here. Write ./{model} for "
                f"the folder, or {BUILT_IN}{model} for the built-in one."
            )
        model = model.removeprefix(BUILT_IN)
        library, colon, name = model.partition(":")
        if model in _BASELINES:
            return _BASELINES[model]()
        if model in _UNTRAINED:
            network = untrained(_UNTRAINED[model], seed)
            # As the published networks, whose control it is.
            return replace(network.as_model(model), frame_rate=published.FRAME_RATE)
        if model in published.FILES:
            return replace(_from_path(published.fetch(model)), name=model)
        if colon and library in _LIBRARIES:
            return _LIBRARIES[library](name)
    if match := _FUNCTION.fullmatch(str(model)):
        return from_file(Path(match[1]).expanduser(), match[2], seed)
    if (path := Path(model).expanduser()).exists():
        return _from_path(path)
    raise InputError(
        f"Unknown model '{model}'; use {', '.join([*_BASELINES, *_UNTRAINED, *published.FILES])}, "
        "timm:NAME, torchvision:NAME, file.py:function, or the path of a run or a checkpoint."
    )


def is_built_in(name: str) -> bool:
    name = name.removeprefix(BUILT_IN)
    return name in {*_BASELINES, *_UNTRAINED, *published.FILES} or name.startswith(
        tuple(f"{library}:" for library in _LIBRARIES)
    )


def model_file(name: str) -> Path:
    """The file or folder that a name which is not built in stands for."""
    return Path(match[1] if (match := _FUNCTION.fullmatch(name)) else name).expanduser()


def is_run(path: Path) -> bool:
    """A run folder or one of its weight files, as opposed to a published checkpoint."""
    return path.is_dir() or path.suffix == ".safetensors"


def _from_path(path: Path) -> Model:
    if is_run(path):
        return runs.load_run(path)
    name = re.sub(r"(\.(pth|pt|tar))+$", "", path.name)
    return published.network_from(published.read_weights(path), path).as_model(name)


def load_models(models: Scorable | Sequence[Scorable], *, seed: int = 0) -> list[Model | Features]:
    """Each under a name of its own: a second "run" becomes "run (2)"."""
    loaded: dict[str, Model | Features] = {}
    many: Sequence[Any] = models if isinstance(models, list | tuple) else [models]
    for given in many:
        model = given if isinstance(given, Features) else load_model(given, seed=seed)
        name, count = model.name, 1
        while name in loaded:
            name = f"{model.name} ({(count := count + 1)})"
        loaded[name] = replace(model, name=name)
    if not loaded:
        raise InputError("Name at least one model.")
    return list(loaded.values())
