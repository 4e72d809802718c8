"""Other people's networks: timm, torchvision, a user's file, or a bare module."""

import importlib.util
import sys
from dataclasses import replace
from pathlib import Path

from torch import nn

from whatwhere.errors import InputError, first_line
from whatwhere.models.model import Model


def from_module(module: nn.Module) -> Model:
    """Take the input from timm's own record if there is one, or else from the first convolution."""
    if config := getattr(module, "pretrained_cfg", None):
        channels, *size = config["input_size"]
        return Model(
            module,
            name=config.get("architecture", ""),
            size=tuple(size),
            channels=channels,
            mean=config["mean"],
            std=config["std"],
        )
    first = next((m for m in module.modules() if isinstance(m, nn.Conv2d | nn.Conv3d)), None)
    channels = 1 if first is not None and first.in_channels == 1 else 3
    if isinstance(first, nn.Conv3d):
        return Model(module, kind="video", size=112, channels=channels)
    return Model(module, channels=channels)


def from_timm(name: str) -> Model:
    import timm

    if ":" not in name and not timm.is_model(name):
        raise InputError(
            f"Unknown model 'timm:{name}'; timm.list_models(pretrained=True) has the names."
        )
    try:
        module = timm.create_model(name, pretrained=True)
    except Exception as error:  # The hub's client raises classes that change between its releases.
        raise InputError(
            f"The weights of timm:{name} could not be loaded ({first_line(error)})."
        ) from error
    citation = "Wightman R (2019). PyTorch Image Models. doi:10.5281/zenodo.4414861."
    return replace(
        from_module(module),
        name=f"timm:{name}",
        citation=citation,
        untrained=lambda _seed: timm.create_model(name),
    )


def from_torchvision(name: str) -> Model:
    """`name` is a model, such as r3d_18, or a model and its weights: resnet50.IMAGENET1K_V1."""
    from torchvision import models

    architecture, _, variant = name.partition(".")
    is_video = architecture in models.list_models(models.video)
    if not is_video and architecture not in models.list_models(models):
        raise InputError(
            f"Unknown model 'torchvision:{name}'; torchvision.models.list_models() has the names."
        )
    choices = models.get_model_weights(architecture).__members__
    if (weights := choices.get(variant.upper() or "DEFAULT")) is None:
        raise InputError(
            f"torchvision:{architecture} has the weights {', '.join(choices)}, not '{variant}'."
        )
    try:
        module = models.get_model(architecture, weights=weights)
    except OSError as error:
        raise InputError(
            f"The weights of torchvision:{name} could not be loaded ({first_line(error)})."
        ) from error
    transform = weights.transforms()
    return Model(
        module,
        name=f"torchvision:{name}",
        frames=max(16, weights.meta.get("min_temporal_size", 0)) if is_video else None,
        size=(transform.crop_size[0], transform.crop_size[-1]),
        untrained=lambda _seed: models.get_model(architecture),
        mean=transform.mean,
        std=transform.std,
        citation="TorchVision maintainers and contributors (2016). TorchVision. "
        "github.com/pytorch/vision.",
    )


def from_file(path: Path, function: str) -> Model:
    """Run the user's file and call `function`. Errors in their code keep their traceback."""
    spec = importlib.util.spec_from_file_location(f"_whatwhere_user_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"The model file {path} does not exist.")
    # As when the file is run as a script, it can import the files beside it.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)
    sys.modules[spec.name] = code = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(code)
    if not callable(make := getattr(code, function, None)):
        raise InputError(f"{path} has no function named '{function}'.")
    made = make()
    if not isinstance(made, Model | nn.Module):
        raise InputError(
            f"{path}:{function} must return an nn.Module or a ww.Model, not {type(made).__name__}."
        )
    if isinstance(made, Model) and made.name != type(made.module).__name__:
        return made
    return replace(
        made if isinstance(made, Model) else from_module(made), name=f"{path.stem}:{function}"
    )
