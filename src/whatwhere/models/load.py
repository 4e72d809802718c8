"""From whatever names a model, to the model."""

import os
import pkgutil
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from whatwhere._utils.errors import InputError
from whatwhere._utils.registry import Registry
from whatwhere.models.model import Features, Model, UnknownNameError
from whatwhere.models.ready import RDM, matrix_named
from whatwhere.models.seeding import seeded, twin_seed
from whatwhere.models.sources import libraries, runs
from whatwhere.models.sources.model_file import from_file
from whatwhere.models.sources.untrained import as_untrained, untrained_model

type ModelLike = str | os.PathLike[str] | nn.Module | Model
type Scorable = ModelLike | Features | RDM
type Source = Callable[[str, int], Model]

BUILT_IN = "builtin:"
"""Before a name that a run folder has too."""
UNTRAINED = "untrained:"
HUGGING_FACE = "hf:"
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
        HUGGING_FACE: f"{_HOME}.hub:from_hub",
        UNTRAINED: f"{__name__}:_untrained",
    },
)
_DOWNLOADED = (
    "cpc-1p",
    "cpc-2p",
    "action-1p",
    "action-2p",
    "simclr",
    "slowfast",
    "timm:",
    "torchvision:",
)
"""The sources that take ``pretrained=False``, so that a twin needs no download."""
_LOOK_UPS = {
    "timm:": f"{_HOME}.libraries:require_in_timm",
    "torchvision:": f"{_HOME}.libraries:torchvision_weights",
    HUGGING_FACE: f"{_HOME}.hub:require_on_hub",
}
"""For a family, what refuses a name that it does not have."""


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
        A built-in name such as gabor or cpc-2p; hf:NAME, timm:NAME, torchvision:NAME or
        file.py:function; the path of a run or a checkpoint; any of those after untrained:; or a
        network that one of those libraries made.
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
        family, member = family_and_member(model)
        loaded = SOURCES[family](member, seed)
        if not isinstance(loaded, Model):
            raise InputError(
                f"The source '{family}' gave a {type(loaded).__name__}. It must return a ww.Model, "
                "as in ww.Model(network, size=224)."
            )
        if family == UNTRAINED:
            return replace(loaded, name=UNTRAINED + loaded.name)
        return replace(loaded, name=name_of(model), provenance=loaded.provenance or name_of(model))
    if matrix_named(str(model)):
        raise InputError(f"{model} is a matrix or a column of labels, and this needs a network.")
    function = _FUNCTION.fullmatch(str(model))
    path = model_file(str(model))
    if function:
        return from_file(path, function["function"], seed)
    if is_run(path):
        return runs.load_run(path)
    from whatwhere.models.sources.checkpoints import pathways_from_file

    return replace(pathways_from_file(path), name=name_of(model))


def family_and_member(model: str) -> tuple[str, str]:
    """From "timm:resnet18" to "timm:" and "resnet18". A name outside any family is both."""
    name = model.removeprefix(BUILT_IN)
    family, colon, member = name.partition(":")
    return family + colon, member if colon else name


def _untrained(model: str, seed: int) -> Model:
    family, member = family_and_member(model)
    if family == HUGGING_FACE:
        from whatwhere.models.sources.hub import untrained_from_hub

        return replace(untrained_from_hub(member, seed), name=name_of(model))
    if family in _DOWNLOADED:
        with seeded(twin_seed(seed)):
            built = SOURCES[family](member, seed, pretrained=False)  # type: ignore[call-arg]
        return replace(built, name=name_of(model), provenance=as_untrained(built.provenance, seed))
    return untrained_model(load_model(model, seed=seed), seed)


def require_model_name(model: object, *, look_up: bool = False) -> None:
    """Refuse, without loading any weights, what can name no model or might name two.

    With `look_up`, a library is asked whether it has the name.
    """
    if isinstance(model, torch.export.ExportedProgram):
        raise libraries.unknown_input("an exported program")
    if not isinstance(model, str | os.PathLike):
        hint = " Wrap an array in ww.Features or ww.RDM." if hasattr(model, "shape") else ""
        raise InputError(
            f"A model is a name, a path, an nn.Module or a ww.Model, not a {type(model).__name__}."
            f"{hint}"
        )
    if isinstance(model, str) and is_built_in(model):
        if (Path(model) / runs.WEIGHTS).is_file():
            raise InputError(
                f"'{model}' is both a built-in model and a run folder here. Write ./{model} for "
                f"the folder, or {BUILT_IN}{model} for the built-in one."
            )
        family, member = family_and_member(model)
        if not member:
            raise UnknownNameError(f"'{model}' needs a model's name after the colon.")
        if family == UNTRAINED:
            require_model_name(member, look_up=look_up)
        elif look_up and family in _LOOK_UPS:
            pkgutil.resolve_name(_LOOK_UPS[family])(member)
    elif is_function(model) and not model_file(str(model)).is_file():
        raise UnknownNameError(f"The model file {model_file(str(model))} does not exist.")
    elif not (matrix_named(str(model)) or model_file(str(model)).exists()):
        raise UnknownNameError(
            f"Unknown model '{model}'; use {known_names()}, file.py:function, the path of a run or a "
            "checkpoint, NAME.rdm.csv or labels.csv:COLUMN."
        )


def known_names() -> str:
    """The models and families in `SOURCES`, as in "gabor, timm:NAME"."""
    return ", ".join(f"{name}NAME" if name.endswith(":") else name for name in SOURCES)


def name_of(model: str | os.PathLike[str]) -> str:
    """What a model is called in tables, unless a user's function gives it another name."""
    if isinstance(model, str) and is_built_in(model):
        family, member = family_and_member(model)
        return UNTRAINED + name_of(member) if family == UNTRAINED else model.removeprefix(BUILT_IN)
    path = model_file(str(model))
    function = _FUNCTION.fullmatch(str(model))
    if function:
        return f"{path.stem}:{function['function']}"
    if path.is_dir():
        return path.resolve().name
    return re.sub(r"(\.(pth|pt|tar|safetensors))+$", "", path.name)


def is_built_in(name: str) -> bool:
    family, colon, _ = name.removeprefix(BUILT_IN).partition(":")
    return family + colon in SOURCES


def is_function(model: object) -> bool:
    if not isinstance(model, str | os.PathLike) or is_built_in(str(model)):
        return False
    return bool(_FUNCTION.fullmatch(str(model)))


def model_file(name: str) -> Path:
    """The file or folder that a name which is not built in stands for."""
    function = _FUNCTION.fullmatch(name)
    return Path(function["file"] if function else name).expanduser()


def is_run(path: Path) -> bool:
    """A run folder or one of its weight files, as opposed to a published checkpoint."""
    return path.is_dir() or path.suffix == ".safetensors"
