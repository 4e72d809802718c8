"""Running a network and catching what its submodules give."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from whatwhere.models.model import Model

OUTPUT = "output"
"""The name under which the whole network's own output is read."""


@contextlib.contextmanager
def evaluating(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Evaluation mode on `device`, in full float32; afterwards the module is as it was."""
    modes = [(part, part.training) for part in module.modules()]
    homes = [tensor.device for tensor in (*module.parameters(), *module.buffers())]
    moved = any(home != device for home in homes)
    try:
        (module.to(device) if moved else module).eval()
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield
    finally:
        if moved:
            module.to(homes[0])
        for part, training in modes:
            part.training = training


def submodules(module: nn.Module) -> dict[str, nn.Module]:
    named = dict(module.named_modules())
    root = named.pop("")
    return named if OUTPUT in named else named | {OUTPUT: root}


def _tensors(name: str, output: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(output, Tensor):
        if output.is_floating_point() and output.ndim:
            yield name, output
    elif isinstance(output, Mapping | tuple | list):
        for key, item in output.items() if isinstance(output, Mapping) else enumerate(output):
            yield from _tensors(f"{name}:{key}", item)


class Done(Exception):
    """Raised by a receiver that has all it needs, to skip the rest of the forward pass."""


def run(
    model: Model,
    pixels: Tensor,
    modules: Collection[str],
    receive: Callable[[str, str, Tensor], None],
    *,
    contiguous: bool = False,
) -> None:
    """One forward pass, calling ``receive(layer, module, tensor)`` on each output of `modules`.

    A module's second call is the layer `name#2`, and the parts of a tuple or dict are `name:0` or
    `name:key`. The receiver must copy what it keeps: a later in-place ReLU may overwrite it.
    """
    calls: Counter[str] = Counter()

    def hook(name: str) -> Callable[..., None]:
        def catch(_module: nn.Module, _inputs: Any, output: Any) -> None:
            calls[name] += 1
            for layer, tensor in _tensors(
                f"{name}#{calls[name]}" if calls[name] > 1 else name, output
            ):
                receive(layer, name, tensor)

        return catch

    inputs = model.as_input(pixels)
    weight = next((p for p in model.module.parameters() if p.is_floating_point()), inputs)
    with contextlib.ExitStack() as hooks, contextlib.suppress(Done):
        for name, module in submodules(model.module).items():
            if name in modules:
                hooks.enter_context(module.register_forward_hook(hook(name)))
        model.module((inputs.contiguous() if contiguous else inputs).to(weight.dtype))
