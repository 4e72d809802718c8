"""What the loop needs of a training method, and the settings that all methods have."""

import abc
import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np
import pydantic
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from whatwhere._utils.errors import InputError, require_known
from whatwhere.models.sources.runs import new_backbone

type Batch = Mapping[str, Tensor]


class Settings(pydantic.BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    steps: NonNegativeInt
    batch_size: PositiveInt
    """Over all processes together."""
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 1e-5
    validate_every: PositiveInt
    validation_batches: PositiveInt = 8
    snapshot_every: PositiveInt


class Data(Protocol):
    digest: str

    @property
    def notes(self) -> Sequence[str]:
        """Shown at the start. The last, which counts what was used, is shown again at the end."""

    def batch(self, rng: np.random.Generator, size: int, share: slice, *, held_out: bool) -> Batch:
        """The `share` of a batch of `size`. The whole batch must depend on `rng` alone."""


class Objective(nn.Module, abc.ABC):
    """A network, its loss, and its data. The part that is scored afterwards is `backbone`."""

    settings_class: ClassVar[type[Settings]]
    presets: ClassVar[dict[str, dict[str, Any]]]
    recipes: ClassVar[dict[str, dict[str, Any]]] = {"default": {}, "paper": {}}
    network: ClassVar[str]
    """The kind of backbone, as `models.runs` knows it."""
    schedule_spans_run: ClassVar[bool] = False
    """Whether the learning rate at a step depends on how many steps there are."""

    settings: Any
    data: Data
    backbone: Any

    def __init__(self, settings: Any, data: str, seed: int) -> None:
        super().__init__()
        self.settings = settings
        self.backbone = new_backbone(self.network, settings.model_dump(), seed)

    @classmethod
    def resolve(cls, preset: str, recipe: str, changes: Mapping[str, Any]) -> Settings:
        require_known("preset", preset, cls.presets)
        require_known("recipe", recipe, cls.recipes)
        for name in changes:
            require_known("setting", name, cls.settings_class.model_fields)
        try:
            return cls.settings_class(**(cls.presets[preset] | cls.recipes[recipe] | dict(changes)))
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            raise InputError(
                f"The setting {fault['loc'][0]} cannot be {fault['input']!r}: "
                f"{fault['msg'].lower()}."
            ) from None

    @abc.abstractmethod
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The "loss" and any other measures, each a mean over this process's share."""

    @classmethod
    @abc.abstractmethod
    def bytes_per_sample(cls, own: Any) -> int:
        """Roughly what a step holds for each sample."""

    @classmethod
    def bytes_of_weights(cls, own: Any) -> int:
        """Roughly, with the head and any copy: twice the backbone's."""
        with torch.device("meta"):
            return 8 * sum(
                p.numel() for p in new_backbone(cls.network, own.model_dump(), 0).parameters()
            )

    def backbone_copies(self) -> list[nn.Module]:
        """Networks that must start with the backbone's weights, such as a student."""
        return []

    def update(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        """Change the weights, once the gradients of `step` (from 0) are known."""
        optimizer.step()

    def make_optimizer(self) -> torch.optim.Optimizer:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return torch.optim.Adam(
            trained,
            self.settings.learning_rate,
            weight_decay=self.settings.weight_decay,
            fused=True,
        )


def frozen_copy(module: nn.Module) -> nn.Module:
    return copy.deepcopy(module).requires_grad_(False)


@torch.no_grad()
def update_moving_average(follower: nn.Module, module: nn.Module, momentum: float) -> None:
    """Move a frozen copy's weights a little toward the module's."""
    for own, new in zip(follower.parameters(), module.parameters(), strict=True):
        own.lerp_(new, 1 - momentum)


def cosine(start: float, end: float, step: int, n_steps: int) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * step / n_steps)) / 2


def set_warm_cosine_rate(optimizer: torch.optim.Optimizer, settings: Settings, step: int) -> None:
    """The learning rate rises over the first 3% of the steps, then falls to zero at the last."""
    warmed = min(1.0, (step + 1) / max(0.03 * settings.steps, 1))
    for group in optimizer.param_groups:
        group["lr"] = warmed * cosine(settings.learning_rate, 0, step, settings.steps)
