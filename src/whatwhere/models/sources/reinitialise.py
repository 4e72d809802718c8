"""Taking every trained value out of a network whose constructor we cannot call.

Each value is first made NaN. Whatever is a number afterwards has been written by an initialiser.
"""

import contextlib
import copy
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from whatwhere._utils.errors import InputError, first_line, some
from whatwhere._utils.progress import logger
from whatwhere.models.sources import libraries

DECLARE = (
    "Say how to make it without weights, as in ww.Model(network, untrained=lambda seed: Net())."
)
_TOKEN_STD = 0.02
"""What nearly all transformers draw their tokens and position embeddings with."""
_BATCH_NORM_START = {"running_mean": 0.0, "running_var": 1.0, "weight": 1.0, "bias": 0.0}
_PIXEL_STATISTICS = ("mean", "std")


def reinitialised(
    trained: nn.Module,
    name: str,
    *,
    strict: bool,
    constructed: Mapping[str, Tensor] | None = None,
) -> nn.Module:
    """Copy a network, with new values from PyTorch's global generator.

    Parameters
    ----------
    trained
        It is left as it is.
    name
        For messages.
    strict
        Refuse a buffer that may have been learned, where nothing says how it starts.
    constructed
        Values that are known to be as the constructor left them, by name.
    """
    try:
        module = copy.deepcopy(trained).cpu()
    except Exception as error:  # A user's network may hold anything.
        raise InputError(f"{name} cannot be copied ({first_line(error)}). {DECLARE}") from error
    before = _tensors(trained)
    with torch.no_grad():
        for tensor in _tensors(module).values():
            if tensor.is_floating_point():
                tensor.fill_(torch.nan)
        _reset_each_part(module)
        tensors = _tensors(module)
        for key, value in {**(constructed or {}), **dict(_library_starts(module))}.items():
            if key in tensors and tensors[key].shape == value.shape:
                tensors[key].copy_(value)
        _start_parameters(module, before, name)
        unknown = _start_buffers(module, before)
    plain = _plain_tensors(module)
    if plain:
        logger.info(
            f"The untrained twin of {name} keeps {some(plain)}, since what is neither a parameter "
            "nor a buffer is taken to be fixed. If it was learned, make it an nn.Parameter."
        )
    state = module.state_dict()
    unknown += [key for key, value in state.items() if getattr(value, "is_quantized", False)]
    unknown += [key for key, value in module.named_parameters() if not value.is_floating_point()]
    if unknown and strict:
        raise InputError(
            f"{name} holds {some(unknown)}, which may have been learned, and nothing says how it "
            f"starts; so no untrained twin can be made. {DECLARE} A buffer that is never learned "
            "can instead be registered with persistent=False."
        )
    return module


def is_constant(tensor: Tensor) -> bool:
    """Whether all entries are the same, as those of a new bias or gain are."""
    return bool((tensor == tensor.flatten()[:1]).all())


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def _plain_tensors(module: nn.Module) -> list[str]:
    """Name the tensors that are bare attributes, and more than a value for each colour."""
    return [
        f"{prefix}.{name}".removeprefix(".")
        for prefix, part in module.named_modules()
        # Pruning and spectral norm keep such a weight, which a hook makes anew in each pass.
        if not part._forward_pre_hooks
        for name, held in vars(part).items()
        if isinstance(held, Tensor) and held.is_floating_point() and held.numel() > 3
    ]


def _is_unwritten(tensor: Tensor) -> bool:
    return bool(tensor.isnan().any())


def _reset_each_part(module: nn.Module) -> None:
    """Children first, as in a constructor, so that a parent has the last word."""
    for child in module.children():
        _reset_each_part(child)
    for method in ("reset_parameters", "_reset_parameters"):
        # One that needs arguments, or cannot work on a rebuilt layer, leaves its NaN behind.
        with contextlib.suppress(TypeError, AttributeError, RuntimeError):
            getattr(module, method, lambda: None)()


def _library_starts(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """The first values of each part that a library can build again."""
    fresh = libraries.built_anew(module)
    if fresh is not None:
        yield from ((prefix + key, value) for key, value in _tensors(fresh).items())
        return
    for child_name, child in module.named_children():
        yield from _library_starts(child, f"{prefix}{child_name}.")


def _start_parameters(module: nn.Module, trained: Mapping[str, Tensor], name: str) -> None:
    """Those that no initialiser wrote: tokens, position embeddings, layer scales and the like."""
    unwritten = {key: value for key, value in module.named_parameters() if _is_unwritten(value)}
    for key, parameter in unwritten.items():
        values = trained[key].float()
        is_vector = sum(size > 1 for size in parameter.shape) <= 1
        # A gain that started near zero would silence its layer, and so flatter the trained network.
        is_gain = is_vector and bool(values.mean().abs() > values.std(correction=0))
        if is_gain:
            parameter.fill_(1)
        else:
            nn.init.normal_(parameter, std=_TOKEN_STD)
    if unwritten:
        logger.info(
            f"{name} has no initialiser for {some(unwritten)}. In its untrained twin gains are 1, "
            f"and the rest is drawn with a deviation of {_TOKEN_STD}."
        )


def _start_buffers(module: nn.Module, trained: Mapping[str, Tensor]) -> list[str]:
    """Fill those that no initialiser wrote. Give the names of those that may have been learned."""
    saved = module.state_dict()
    unknown = []
    for key, buffer in module.named_buffers():
        owner, _, short_name = key.rpartition(".")
        if short_name == "num_batches_tracked":
            buffer.zero_()
        if not _is_unwritten(buffer):
            continue
        is_batch_norm = hasattr(module.get_submodule(owner), "running_var")
        if is_batch_norm and short_name in _BATCH_NORM_START:
            buffer.fill_(_BATCH_NORM_START[short_name])
            continue
        buffer.copy_(trained[key])
        is_of_pixels = buffer.numel() <= 3 and short_name.strip("_").endswith(_PIXEL_STATISTICS)
        if key in saved and not (is_of_pixels and "running" not in short_name):
            unknown.append(key)
    return unknown
