"""From whatever names a model, to the model."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from whatwhere._utils.errors import InputError
from whatwhere._utils.registry import Registry
from whatwhere.models.model import Features, Model
from whatwhere.models.sources import libraries, runs
from whatwhere.models.sources.model_file import from_file

type ModelLike = str | os.PathLike[str] | nn.Module | Model
type Scorable = ModelLike | Features
type Source = Callable[[str, int], Model]

BUILT_IN = "builtin:"
"""Before a name that a run folder has too."""
_FUNCTION = re.compile(r"(?P<file>.+\.py):(?P<function>\w+)")
_HOME = "whatwhere.models.sources"

SOURCES: Registry[Source] = Registry(
    "source of models",
    "whatwhere.sources",
    {
        "pixels": f"{_HOME}.baselines:pixels",
        "gabor": f"{_HOME}.baselines:gabor",
        "untrained-1p": f"{_HOME}.checkpoints:untrained_pathways",
        "untrained-2p": f"{_HOME}.checkpoints:untrained_pathways",
        "untrained-4p": f"{_HOME}.checkpoints:untrained_pathways",
        "cpc-1p": f"{_HOME}.checkpoints:published_pathways",
        "cpc-2p": f"{_HOME}.checkpoints:published_pathways",
        "action-1p": f"{_HOME}.checkpoints:published_pathways",
        "action-2p": f"{_HOME}.checkpoints:published_pathways",
        "simclr": f"{_HOME}.checkpoints:simclr",
        "slowfast": f"{_HOME}.checkpoints:slowfast",
        "timm:": f"{_HOME}.libraries:from_timm",
        "torchvision:": f"{_HOME}.libraries:from_torchvision",
    },
)


def register_source(name: str, source: Source) -> None:
    """Make a model, or a family of models, known by name.

    Parameters
    ----------
    name
        A model's name; or with a colon at its end, the start of a family's names.
    source
        Is called with the name (for a family, what follows the colon) and the seed, and returns a
        `Model`.

    Examples
    --------
    >>> import whatwhere as ww
    >>> from torch import nn
    >>> ww.register_source("blur:", lambda width, seed: ww.Model(nn.AvgPool2d(int(width)), size=8))
    >>> ww.layers("blur:4")["shape"].tolist()
    [(3, 2, 2)]
    """
    SOURCES.register(name, source)


def load_model(model: ModelLike, *, seed: int = 0) -> Model:
    """Load a network together with the input that it takes.

    Parameters
    ----------
    model
        A built-in name such as gabor or cpc-2p; timm:NAME, torchvision:NAME or file.py:function;
        the path of a run or a checkpoint; or a network that one of those libraries made.
    seed
        For any weights that are drawn at random.

    Returns
    -------
    Model

    Examples
    --------
    >>> import whatwhere as ww
    >>> ww.load_model("gabor").frames
    5
    """
    if isinstance(model, Model):
        return model
    if isinstance(model, nn.Module):
        return libraries.from_module(model)
    require_model_name(model)
    if isinstance(model, str) and is_built_in(model):
        name = model.removeprefix(BUILT_IN)
        family, colon, member = name.partition(":")
        source = SOURCES[family + colon]
        return replace(source(member or name, seed), name=name)
    function = _FUNCTION.fullmatch(str(model))
    path = model_file(str(model))
    if function:
        return from_file(path, function["function"], seed)
    if is_run(path):
        return runs.load_run(path)
    from whatwhere.models.sources.checkpoints import pathways_from_file

    return replace(pathways_from_file(path), name=name_of(model))


def require_model_name(model: object) -> None:
    """Refuse, without loading anything, what can name no model or might name two."""
    if isinstance(model, torch.export.ExportedProgram):
        raise libraries.unknown_input("an exported program")
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            f"A model is a name, a path, an nn.Module or a ww.Model, not a {type(model).__name__}."
        )
    if isinstance(model, str) and is_built_in(model):
        if (Path(model) / runs.WEIGHTS).is_file():
            raise InputError(
                f"'{model}' is both a built-in model and a run folder here. Write ./{model} for "
                f"the folder, or {BUILT_IN}{model} for the built-in one."
            )
    elif not (is_function(model) or model_file(str(model)).exists()):
        known = ", ".join(f"{name}NAME" if name.endswith(":") else name for name in SOURCES)
        raise InputError(
            f"Unknown model '{model}'; use {known}, file.py:function, or the path of a run or a "
            "checkpoint."
        )


def name_of(model: str | os.PathLike[str]) -> str:
    """What a built-in model, a run or a checkpoint is called in tables."""
    if isinstance(model, str) and is_built_in(model):
        return model.removeprefix(BUILT_IN)
    path = model_file(str(model))
    if path.is_dir():
        return path.resolve().name
    return re.sub(r"(\.(pth|pt|tar|safetensors))+$", "", path.name)


def is_built_in(name: str) -> bool:
    family, colon, _ = name.removeprefix(BUILT_IN).partition(":")
    return family + colon in SOURCES


def is_function(model: object) -> bool:
    return isinstance(model, str | os.PathLike) and bool(_FUNCTION.fullmatch(str(model)))


def model_file(name: str) -> Path:
    """The file or folder that a name which is not built in stands for."""
    function = _FUNCTION.fullmatch(name)
    return Path(function["file"] if function else name).expanduser()


def is_run(path: Path) -> bool:
    """A run folder or one of its weight files, as opposed to a published checkpoint."""
    return path.is_dir() or path.suffix == ".safetensors"
