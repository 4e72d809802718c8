"""The control for any network: the same architecture, as its training would start."""

import copy
from dataclasses import replace

import torch
from torch import nn

from whatwhere._utils.vocabulary import UNTRAINED
from whatwhere.models.model import Model
from whatwhere.models.seeding import seeded


def untrained_twin(model: Model, seed: int) -> Model:
    with seeded(seed):
        module = model.untrained(seed) if model.untrained else _reset(model.module)
    return replace(model, module=module, name=UNTRAINED)


def _reset(trained: nn.Module) -> nn.Module:
    """Each submodule's own initialisation; weights that none resets get small random values."""
    module = copy.deepcopy(trained).cpu()
    for part in module.modules():
        for name in ("reset_parameters", "_reset_parameters"):
            getattr(part, name, lambda: None)()
    for new, old in zip(module.parameters(), trained.parameters(), strict=True):
        if new.ndim > 1 and torch.equal(new, old.cpu()):
            nn.init.normal_(new, std=0.02)
    return module
