"""Which of a network's layers to read, and how."""

import fnmatch
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from torch import nn

from whatwhere._utils.errors import InputError, some
from whatwhere.features.discovery import Layer
from whatwhere.models.hooks import OUTPUT, submodules, uncompiled
from whatwhere.models.model import Model, UnknownNameError

MAX_DEFAULT_LAYERS = 40
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
_CLASSIFIERS = ("fc", "head", "classifier")
_MAX_WEIGHTS_IN_BLOCK = 10


def select(model: Model, layers: Mapping[str, Layer], wanted: Sequence[str] | None) -> list[Layer]:
    """`wanted` holds names, patterns such as "layer4.*", or "default", "convs" and "all"."""
    names = []
    for pattern in [wanted] if isinstance(wanted, str) else wanted or ["default"]:
        found = matches(model, layers, pattern)
        if not found:
            raise UnknownNameError(
                f"{model.name} has no layer '{pattern}'; it has "
                f"{some(matches(model, layers, 'default'), 12)}, and `whatwhere layers --all` "
                "lists the rest."
            )
        names += found
    chosen = [layer for name, layer in layers.items() if name in names]
    unsteady = [layer.name for layer in chosen if not layer.steady]
    if unsteady:
        raise InputError(
            f"In {model.name}, {some(unsteady)} would depend on chance or on the rest of the batch, "
            "even in evaluation mode; turn that off, or choose other layers."
        )
    return chosen


def matches(model: Model, layers: Mapping[str, Layer], pattern: str) -> list[str]:
    def named(pattern: str) -> list[str]:
        return [
            name
            for name, layer in layers.items()
            if pattern in (name, layer.module) or fnmatch.fnmatchcase(name, pattern)
        ]

    modules = plain_submodules(model.module)
    if pattern == "default" and model.layers:
        declared = [model.layers] if isinstance(model.layers, str) else model.layers
        missing = [name for name in declared if not named(name)]
        if missing:
            raise InputError(
                f"{model.name} declares the layer {some(missing)}, but has only {some(layers, 12)}."
            )
        return [name for pattern in declared for name in named(pattern)]
    if pattern == "default":
        return _default(model.module, layers)
    if pattern == "convs":
        return [
            n for n, layer in layers.items() if isinstance(modules[layer.module], _CONVOLUTIONS)
        ]
    return list(layers) if pattern == "all" else named(pattern)


def plain_submodules(network: nn.Module) -> dict[str, nn.Module]:
    return {name: uncompiled(module) for name, module in submodules(network).items()}


def _n_weights(module: nn.Module) -> int:
    return sum(isinstance(part, (*_CONVOLUTIONS, nn.Linear)) for part in module.modules())


def _is_stock_step(module: nn.Module) -> bool:
    """A library's norm, activation, pool or dropout, as opposed to a layer in its own right."""
    homes = [kind.__module__ for kind in type(module).__mro__ if kind is not nn.Module]
    simple = not _n_weights(module) and not any(True for _ in module.children())
    return simple and any(home.startswith(("torch.nn.", "torchvision.", "timm.")) for home in homes)


def _blocks(module: nn.Module, prefix: str, total: int) -> Iterator[str]:
    """The blocks, and the single modules between them."""
    for name, wrapped in uncompiled(module).named_children():
        child = uncompiled(wrapped)
        n_weights = _n_weights(child)
        large = n_weights > _MAX_WEIGHTS_IN_BLOCK or (2 * n_weights > total and n_weights > 4)
        if (large or type(child) in _CONTAINERS) and any(True for _ in child.children()):
            yield from _blocks(child, f"{prefix}{name}.", total)
        else:
            yield prefix + name


def _default(root: nn.Module, layers: Mapping[str, Layer]) -> list[str]:
    """Each block's output; outside blocks, each weighted layer after its norm, ReLU and pool."""
    modules = plain_submodules(root)
    blocks = set(_blocks(root, "", _n_weights(root)))
    run = [layer for layer in layers.values() if layer.module in blocks]
    chosen: list[Layer] = []
    for layer, following in itertools.zip_longest(run, run[1:]):
        is_block = any(True for _ in modules[layer.module].children())
        carried_on = (
            following
            and _is_stock_step(modules[following.module])
            and following.module != layer.module
            and _spatial(following) == _spatial(layer)
        )
        reshaped = chosen and _size(layer) == _size(chosen[-1]) and layer.shape != chosen[-1].shape
        if is_block or not (carried_on or (reshaped and not _n_weights(modules[layer.module]))):
            chosen.append(layer)
    # The class scores are a read-out of the network, not a stage of it.
    if len(chosen) > 3 and chosen[-1].module.startswith(_CLASSIFIERS):
        chosen.pop()
    if not chosen:
        return [name for name, layer in layers.items() if layer.module == OUTPUT]
    step = math.ceil(len(chosen) / MAX_DEFAULT_LAYERS)
    return [layer.name for layer in chosen[::-step][::-1]]


def _size(layer: Layer) -> int:
    return math.prod(layer.shape)


def _spatial(layer: Layer) -> bool:
    return sum(size > 1 for size in layer.shape) > 1
