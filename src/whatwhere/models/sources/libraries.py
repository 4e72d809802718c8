"""Networks of timm, torchvision and transformers, with the input that their library gives them."""

import contextlib
import re
import warnings
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from whatwhere._utils.errors import InputError, first_line
from whatwhere.models.hooks import uncompiled
from whatwhere.models.model import Model
from whatwhere.models.provenance import held_in_memory, library
from whatwhere.models.sources import hub_client, hugging_face

_TIMM = "Wightman R (2019). PyTorch Image Models. doi:10.5281/zenodo.4414861."
_TORCHVISION = (
    "TorchVision maintainers and contributors (2016). TorchVision. github.com/pytorch/vision."
)


def from_module(module: nn.Module) -> Model:
    """A bare module, whose input only its library can tell."""
    network = uncompiled(module)
    if isinstance(network, nn.DataParallel):
        network = network.module
    model = None
    if getattr(network, "pretrained_cfg", None):
        model = _with_timm_input(network)
    elif type(network).__module__.startswith("torchvision.models."):
        model = _with_torchvision_input(network)
    elif type(network).__module__.startswith("transformers."):
        model = hugging_face.from_module(network)
    if model is None:
        raise unknown_input(type(network).__name__)
    return replace(model, module=module)


def built_anew(network: Any) -> nn.Module | None:
    """A library's whole network as that library initialises it; None for any other module."""
    homes = [kind.__module__ for kind in type(network).__mro__]
    # The user may have changed it so that its library no longer builds it.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        if getattr(network, "pretrained_cfg", None):
            import timm

            return timm.create_model(network.pretrained_cfg["architecture"])
        if homes[0].startswith("transformers.") and "transformers.modeling_utils" in homes:
            return hugging_face.built_anew(network)
        if homes[0].startswith("torchvision.models.") and any(True for _ in network.children()):
            from torchvision import models

            for architecture in _torchvision_family(network):
                if _has_the_body_of(network, architecture):
                    return models.get_model(architecture)
    return None


def unknown_input(name: str) -> InputError:
    return InputError(
        f"The input that {name} was trained on is not known. Declare it, as in ww.Model(network, "
        "size=32, mean=0.5, std=0.5), with frames= for a video network. ww.Model(network) alone "
        "means 224 x 224 pixels with ImageNet's mean and deviation."
    )


def _with_timm_input(network: Any) -> Model:
    """`create_model` records the architecture's usual input, even if told to build for another."""
    config = network.pretrained_cfg
    usual_channels, *usual_size = config["input_size"]
    built_for = getattr(getattr(network, "patch_embed", None), "img_size", None)
    return Model(
        network,
        name=config.get("architecture", ""),
        size=built_for or tuple(usual_size),
        channels=getattr(network, "in_chans", usual_channels),
        mean=config["mean"],
        std=config["std"],
        citation=_TIMM,
        provenance=f"{config.get('architecture', '')}: {held_in_memory(network, 'timm')}",
    )


def require_in_timm(name: str) -> None:
    import timm

    is_known = timm.is_model(name) and ("." not in name or name in timm.list_pretrained())
    if ":" not in name and not is_known:
        raise InputError(
            f"Unknown model 'timm:{name}'; timm.list_models(pretrained=True) has the names."
        )


def from_timm(name: str, _seed: int, *, pretrained: bool = True) -> Model:
    import timm

    require_in_timm(name)
    try:
        with hub_client.reaching_hub():
            network: Any = timm.create_model(name, pretrained=pretrained)
    except Exception as error:  # The hub's client raises classes that change between its releases.
        raise InputError(
            f"The weights of timm:{name} could not be loaded ({first_line(error)})."
        ) from error
    config = network.pretrained_cfg
    origin = ".".join(filter(None, [config.get("architecture", name), config.get("tag")]))
    if pretrained and config.get("hf_hub_id"):
        repository = config["hf_hub_id"].partition("@")[0]
        revision = hub_client.revision(repository, "model.safetensors") or "unknown"
        origin = f"{repository} from the Hugging Face Hub, revision {revision}"
    return replace(
        _with_timm_input(network),
        untrained=lambda _seed: timm.create_model(name),
        provenance=f"{origin}, {library('timm')}",
    )


def torchvision_weights(name: str) -> Any:
    """`name` is a model, such as r3d_18, or a model and its weights: resnet50.IMAGENET1K_V1."""
    from torchvision import models

    architecture, _, variant = name.partition(".")
    if architecture not in _torchvision_classifiers():
        raise InputError(
            f"Unknown model 'torchvision:{name}'; torchvision.models.list_models() has the names."
        )
    choices = models.get_model_weights(architecture).__members__
    weights = choices.get(variant.upper() or "DEFAULT")
    if weights is None:
        raise InputError(
            f"torchvision:{architecture} has the weights {', '.join(choices)}, not '{variant}'."
        )
    return weights


def from_torchvision(name: str, _seed: int, *, pretrained: bool = True) -> Model:
    from torchvision import models

    weights = torchvision_weights(name)
    architecture = name.partition(".")[0]

    def untrained(_seed: int = 0) -> nn.Module:
        return models.get_model(architecture, **_implied_by(weights, architecture))

    try:
        network = models.get_model(architecture, weights=weights) if pretrained else untrained()
    except OSError as error:
        raise InputError(
            f"The weights of torchvision:{name} could not be loaded ({first_line(error)})."
        ) from error
    return Model(
        network,
        untrained=untrained,
        citation=_TORCHVISION,
        provenance=f"{architecture}.{weights.name}, {library('torchvision')}",
        **_input_of(weights),
    )


def _implied_by(weights: Any, architecture: str) -> dict[str, Any]:
    """The settings that torchvision changes when it is asked for these weights."""
    if architecture in ("googlenet", "inception_v3"):
        return {"transform_input": True, "init_weights": True, "aux_logits": False}
    if architecture.startswith("vit_"):
        return {"image_size": weights.meta["min_size"][0]}
    return {}


def _torchvision_classifiers() -> list[str]:
    from torchvision import models

    return [*models.list_models(models), *models.list_models(models.video)]


def _input_of(weights: Any) -> dict[str, Any]:
    transform = weights.transforms()
    declared: dict[str, Any] = {
        "size": (transform.crop_size[0], transform.crop_size[-1]),
        "mean": tuple(transform.mean),
        "std": tuple(transform.std),
    }
    if type(weights).__module__.startswith("torchvision.models.video."):
        # torchvision states the rate only in the weights' description.
        rate = re.search(r"`frame_rate=([\d.]+)`", weights.meta["_docs"])
        declared |= {"frames": 16, "frame_rate": float(rate[1]) if rate else None}
    return declared


def _with_torchvision_input(network: nn.Module) -> Model | None:
    """None unless this is one of torchvision's architectures, with any head, of one known input.

    The class does not settle it: a ResNet with a small first convolution is for small images.
    """
    from torchvision import models

    family = _torchvision_family(network)
    n_parameters = sum(parameter.numel() for parameter in network.parameters())
    choices = {name: list(models.get_model_weights(name)) for name in family}
    fitting = [w for name in family for w in choices[name] if w.meta["num_params"] == n_parameters]
    if not fitting:
        fitting = [w for name in family if _has_the_body_of(network, name) for w in choices[name]]
    inputs = [_input_of(weights) for weights in fitting]
    if not inputs or any(other != inputs[0] for other in inputs):
        return None
    provenance = held_in_memory(network, "torchvision")
    return Model(network, citation=_TORCHVISION, provenance=provenance, **inputs[0])


def _torchvision_family(network: nn.Module) -> list[str]:
    from torchvision import models

    return [
        name
        for name in _torchvision_classifiers()
        if models.get_model_builder(name).__module__ == type(network).__module__
    ]


def _has_the_body_of(network: nn.Module, architecture: str) -> bool:
    from torchvision import models

    # On the meta device nothing is allocated. A few architectures cannot be built there.
    with (
        contextlib.suppress(NotImplementedError, RuntimeError),
        warnings.catch_warnings(action="ignore"),
    ):
        with torch.device("meta"):
            stock = models.get_model(architecture)
        *body, _head = dict(stock.named_children())
        return _shapes(stock, body) == _shapes(network, body)
    return False


def _shapes(network: nn.Module, parts: list[str]) -> dict[str, torch.Size]:
    return {
        name: parameter.shape
        for name, parameter in network.named_parameters()
        if name.partition(".")[0] in parts
    }
