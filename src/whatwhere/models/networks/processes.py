"""Sums and gathers across the processes of a training run. With one process they do nothing."""

from typing import Any

import torch
from torch import Tensor, distributed


def n_processes() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def process_index() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _Sum.forward(context, gradient)


def mean_over_processes(values: Tensor) -> Tensor:
    return _Sum.apply(values) / n_processes() if n_processes() > 1 else values


def gather(rows: Tensor) -> Tensor:
    """Every process's rows in turn, with gradients flowing back to their owners."""
    if n_processes() == 1:
        return rows
    blocks = [
        rows if i == process_index() else torch.zeros_like(rows) for i in range(n_processes())
    ]
    return _Sum.apply(torch.cat(blocks))
