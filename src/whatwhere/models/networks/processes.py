"""Sums and gathers across the processes of a training run. With one process they do nothing."""

from typing import Any

import torch
from torch import Tensor, distributed


def n_processes() -> int:
    """Count the processes that train together."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def process_index() -> int:
    """Get this process's rank, from 0."""
    return distributed.get_rank() if distributed.is_initialized() else 0


class _Sum(torch.autograd.Function):
    """A sum over the processes, through which gradients flow."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _Sum.forward(context, gradient)


def mean_over_processes(values: Tensor) -> Tensor:
    """Average a tensor that every process has, element by element."""
    return _Sum.apply(values) / n_processes() if n_processes() > 1 else values


def gather(rows: Tensor) -> Tensor:
    """Concatenate every process's rows, with gradients flowing back to their owners."""
    if n_processes() == 1:
        return rows
    blocks = [
        rows if i == process_index() else torch.zeros_like(rows) for i in range(n_processes())
    ]
    return _Sum.apply(torch.cat(blocks))
