"""Running a network and catching what its submodules give."""

import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from whatwhere.models.model import Model

OUTPUT = "output"
"""The name under which the whole network's output is read."""
_COMPILED = "_orig_mod"

type Receiver = Callable[[str, str, Tensor], None]
"""Is called with a layer's name, its module's name, and its values."""


class Done(Exception):
    """Raised by a receiver that has all it needs, to skip the rest of the forward pass."""


def uncompiled(module: nn.Module) -> nn.Module:
    """The module inside the wrapper that `torch.compile` makes; any other module itself."""
    return module.get_submodule(_COMPILED) if _COMPILED in module._modules else module


def submodules(network: nn.Module) -> dict[str, nn.Module]:
    """By the names that they have without `torch.compile`. The network itself is `OUTPUT`."""
    named: dict[str, nn.Module] = {}
    for path, module in network.named_modules():
        name = ".".join(part for part in path.split(".") if part != _COMPILED)
        named.setdefault(name, module)
    named.setdefault(OUTPUT, named.pop(""))
    return named


def run(model: Model, inputs: Tensor, modules: Collection[str], receive: Receiver) -> None:
    """One forward pass, calling `receive` on each output of `modules`.

    A module's second call is the layer `name#2`, and the parts of a tuple or dict are `name:0` or
    `name:key`. The receiver must copy what it keeps: a later in-place ReLU may overwrite it.
    """
    calls: Counter[str] = Counter()
    thread = threading.get_ident()

    def catch(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        if threading.get_ident() != thread:
            return
        calls[name] += 1
        numbered = f"{name}#{calls[name]}" if calls[name] > 1 else name
        for layer, tensor in _named_tensors(numbered, output):
            receive(layer, name, tensor)

    wanted = {name: module for name, module in submodules(model.module).items() if name in modules}
    with contextlib.ExitStack() as hooks, contextlib.suppress(Done):
        for name, module in wanted.items():
            if module is not model.module:
                hooks.enter_context(module.register_forward_hook(functools.partial(catch, name)))
        output = _entry_point(model.module)(inputs)
        if wanted.get(OUTPUT) is model.module:
            catch(OUTPUT, model.module, inputs, output)


def _entry_point(network: nn.Module) -> Callable[[Tensor], Any]:
    """What takes pixels alone: the network, or of one with several towers its vision tower."""
    if isinstance(network, nn.DataParallel):
        return _entry_point(network.module)
    # These are the names that transformers and the CLIP libraries give to that tower.
    main_input = getattr(network, "main_input_name", "")
    if main_input and not main_input.startswith("pixel_values"):
        if hasattr(network, "get_image_features"):
            return network.get_image_features  # type: ignore[return-value]
        if hasattr(network, "get_video_features"):
            return network.get_video_features  # type: ignore[return-value]
        return getattr(network, "vision_model", network)
    if main_input and getattr(network.config, "model_type", "") == "vision-encoder-decoder":
        return network.get_submodule("encoder")
    if main_input and hasattr(network, "get_vision_features"):
        return network.get_vision_features  # type: ignore[return-value]
    if hasattr(network, "encode_image") and hasattr(network, "encode_text"):
        return network.encode_image  # type: ignore[return-value]
    return network


def _named_tensors(name: str, output: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(output, Tensor):
        if output.is_floating_point() and output.ndim:
            yield name, output
    elif isinstance(output, Mapping | tuple | list):
        for key, item in output.items() if isinstance(output, Mapping) else enumerate(output):
            yield from _named_tensors(f"{name}:{key}", item)
