"""Values that change over a run, and weights that follow others."""

import copy
import math

import torch
from torch import nn

from whatwhere.training.settings import LoopSettings

_WARM_UP_SHARE = 0.03


def cosine(start: float, end: float, step: int, n_steps: int) -> float:
    """Go from `start` at step 0 to `end` at `n_steps`, along half a period of a cosine."""
    return end + (start - end) * (1 + math.cos(math.pi * step / n_steps)) / 2


def set_warm_cosine_rate(
    optimizer: torch.optim.Optimizer, settings: LoopSettings, step: int
) -> None:
    """Raise the learning rate over the first 3% of the steps, and lower it to zero at the last."""
    warm_up = min(1.0, (step + 1) / max(_WARM_UP_SHARE * settings.steps, 1))
    for group in optimizer.param_groups:
        group["lr"] = warm_up * cosine(settings.learning_rate, 0, step, settings.steps)


def frozen_copy[M: nn.Module](module: M) -> M:
    """Copy a module, for use as a moving average of it."""
    return copy.deepcopy(module).requires_grad_(False)


@torch.no_grad()
def update_moving_average(average: nn.Module, module: nn.Module, momentum: float) -> None:
    """Move a frozen copy's weights toward the module's, by 1 - `momentum` of the way."""
    for averaged, latest in zip(average.parameters(), module.parameters(), strict=True):
        averaged.lerp_(latest, 1 - momentum)
