"""Running a user's function without the weights that it loads, to see how its network starts."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module
from torch.optim.optimizer import register_optimizer_step_post_hook

from whatwhere.models.sources.reinitialise import is_constant


def constructed_values(build: Callable[[int], nn.Module], seed: int) -> dict[str, Tensor]:
    """Give the tensors of `build(seed)` that are surely as its constructor left them, by name.

    Weights can arrive in other ways than by `load_state_dict`. Those would be the same whatever
    the seed, so a parameter counts only if it is constant or changes with the seed.
    """
    try:
        values = _without_loading(build, seed)
        has_parameters = any(isinstance(value, nn.Parameter) for value in values.values())
        others = _without_loading(build, seed + 1) if has_parameters else {}
    except Exception:  # The function may check its weights. Its layers' own initialisers remain.
        return {}
    return {
        name: value
        for name, value in values.items()
        if not isinstance(value, nn.Parameter)
        or is_constant(value)
        or not torch.equal(value, others.get(name, value))
    }


def _without_loading(build: Callable[[int], nn.Module], seed: int) -> dict[str, Tensor]:
    """The tensors that `load_state_dict` would have written, and the buffers that never changed."""
    with contextlib.ExitStack() as hooks:
        watch = _Watch(hooks)
        hooks.enter_context(torch_module.register_module_parameter_registration_hook(watch.made))
        hooks.enter_context(torch_module.register_module_buffer_registration_hook(watch.made))
        hooks.enter_context(register_optimizer_step_post_hook(watch.stepped))
        network = build(seed)

    values = {}
    for prefix, module in network.named_modules():
        for name, tensor in _direct_tensors(module).items():
            if watch.is_as_constructed(module, name, tensor):
                values[f"{prefix}.{name}".removeprefix(".")] = tensor
    return values


def _direct_tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters(recurse=False)) | dict(module.named_buffers(recurse=False))


class _Watch:
    """Follows the modules that are constructed, and turns their loading into a copy of themselves."""

    def __init__(self, hooks: contextlib.ExitStack) -> None:
        self._hooks = hooks
        self._modules: dict[int, nn.Module] = {}
        self._first_buffers: dict[tuple[int, str], Tensor] = {}
        self._not_loaded: set[tuple[int, str]] = set()
        self._has_trained = False

    def made(self, module: nn.Module, name: str, tensor: Tensor | None) -> None:
        if id(module) not in self._modules:
            self._modules[id(module)] = module
            self._hooks.enter_context(module.register_load_state_dict_pre_hook(self._keep_values))
        if tensor is not None and not isinstance(tensor, nn.Parameter) and not tensor.is_meta:
            self._first_buffers.setdefault((id(module), name), tensor.detach().cpu().clone())

    def stepped(self, *_: object) -> None:
        self._has_trained = True

    def _keep_values(self, module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
        for name, tensor in _direct_tensors(module).items():
            if id(module) in self._modules and prefix + name in state and not tensor.is_meta:
                state[prefix + name] = tensor.detach().clone()
                self._not_loaded.add((id(module), name))

    def is_as_constructed(self, module: nn.Module, name: str, tensor: Tensor) -> bool:
        key = (id(module), name)
        if key in self._first_buffers and torch.equal(self._first_buffers[key], tensor.cpu()):
            return True
        # A forward pass alone is enough to move a running statistic.
        return key in self._not_loaded and not self._has_trained and "running_" not in name
