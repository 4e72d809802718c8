"""Whether a network's step may run in our kernels. This loads no compiler."""

import os

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode


def can_take(x: torch.Tensor) -> bool:
    """Whether `x` is plain float32 on a CPU, and PyTorch is not following what is done to it.

    With WHATWHERE_KERNELS=0 nothing can, and the networks run in plain PyTorch.
    """
    if os.environ.get("WHATWHERE_KERNELS") == "0":
        return False
    is_plain = type(x) is torch.Tensor and x.is_cpu and x.dtype == torch.float32 and x.numel() > 0
    is_traced = torch.compiler.is_compiling() or _get_current_dispatch_mode() is not None
    return is_plain and not (is_traced or x.requires_grad or torch.is_autocast_enabled("cpu"))
