"""Digests of what a network is made of."""

import marshal

import torch
from torch import Tensor, nn

from whatwhere.storage.hashing import digest


def tensor_digest(tensor: Tensor) -> str:
    flat = tensor.detach().to_dense().cpu().contiguous().view(-1)
    return digest(str(tensor.dtype), tuple(tensor.shape), flat.view(torch.uint8).numpy())


def weights_digest(module: nn.Module) -> str:
    tensors = [*module.named_parameters(), *module.named_buffers()]
    return digest([(name, tensor_digest(tensor)) for name, tensor in tensors])


def structure_digest(module: nn.Module) -> str:
    """The code of each submodule's `forward`, and its plain settings."""
    parts: list[object] = []
    for name, part in module.named_modules():
        if code := getattr(part.forward, "__code__", None):
            # Later formats of marshal depend on reference counts.
            parts.append(marshal.dumps(code, 2))
        settings = {
            key: tensor_digest(value) if isinstance(value, Tensor) else repr(value)
            for key, value in vars(part).items()
            if key != "training" and isinstance(value, int | float | str | tuple | Tensor)
        }
        parts.append([name, type(part).__qualname__, settings])
    return digest(*parts)
