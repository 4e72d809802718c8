"""DINO: from any view of an image, predict what a slow copy of the network makes of a large view."""

from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from whatwhere.models.networks.norm import BatchNorm
from whatwhere.models.networks.processes import mean_over_processes
from whatwhere.training.data.augment import augmented
from whatwhere.training.data.images import ImageSampler, ImageSettings, spread
from whatwhere.training.objective import (
    Batch,
    Objective,
    cosine,
    frozen_copy,
    set_warm_cosine_rate,
    update_moving_average,
)

STUDENT_TEMPERATURE, TEACHER_TEMPERATURE, CENTRE_MOMENTUM = 0.1, 0.04, 0.9
_BOTTLENECK, _MAX_GRADIENT = 256, 3.0


class DINOSettings(ImageSettings, frozen=True):
    patch: PositiveInt = 16
    smallest_crop: NonNegativeFloat = 0.4
    small_views: NonNegativeInt = 8
    small_size: PositiveInt = 96
    prototypes: PositiveInt = 65_536
    momentum: NonNegativeFloat = 0.996
    weight_decay: NonNegativeFloat = 0.04
    """It rises to ten times this by the last step."""
    convolutional: bool = False
    jitter: NonNegativeFloat = 0.4
    solarize: NonNegativeFloat = 0.2
    balanced: bool = False
    """Batch norm in the head, and Sinkhorn's balancing of the targets in place of centring."""


class Head(nn.Module):
    def __init__(self, n_features: int, settings: DINOSettings) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for n_in in (n_features, settings.head):
            norm = [BatchNorm(settings.head)] * settings.balanced
            self.layers.extend([nn.Linear(n_in, settings.head), *norm, nn.GELU()])
        self.layers.append(nn.Linear(settings.head, _BOTTLENECK))
        self.prototypes = nn.Parameter(torch.empty(settings.prototypes, _BOTTLENECK))
        for layer in self.layers:
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)
        nn.init.trunc_normal_(self.prototypes, std=0.02)

    def forward(self, features: Tensor) -> Tensor:
        return (
            functional.normalize(self.layers(features), dim=-1)
            @ functional.normalize(self.prototypes, dim=1).T
        )


class DINO(Objective):
    """As in the method's paper, the network that is kept is the slow copy: the teacher."""

    settings_class, network = DINOSettings, "vit"
    schedule_spans_run = True
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "tiny": {
            "depth": 1,
            "width": 64,
            "size": 16,
            "patch": 4,
            "small_views": 2,
            "small_size": 8,
            "head": 64,
            "prototypes": 64,
            "momentum": 0.9,
            "batch_size": 16,
            "steps": 20,
            "learning_rate": 1e-3,
            "validate_every": 10,
            "validation_batches": 2,
            "snapshot_every": 10,
        },
        "laptop": {
            "depth": 3,
            "width": 128,
            "size": 32,
            "patch": 8,
            "small_views": 0,
            "small_size": 16,
            "convolutional": True,
            "balanced": True,
            "jitter": 0.8,
            "solarize": 0,
            "head": 512,
            "prototypes": 512,
            "momentum": 0.98,
            "batch_size": 64,
            "steps": 2000,
            "learning_rate": 1e-3,
            "validate_every": 100,
            "snapshot_every": 500,
        },
        # 300 passes over the paper's 28,345 images.
        "full": {
            "depth": 12,
            "width": 384,
            "batch_size": 256,
            "steps": 33_200,
            "learning_rate": 5e-4,
            "validate_every": 332,
            "snapshot_every": 3320,
        },
    }
    recipes: ClassVar[dict[str, dict[str, Any]]] = {
        "default": {},
        "paper": {"convolutional": False, "balanced": False, "jitter": 0.4, "solarize": 0.2},
    }
    centre: Tensor

    def __init__(self, settings: DINOSettings, data: str, seed: int) -> None:
        super().__init__(settings, data, seed)
        self.data = ImageSampler(data, settings.size, n_views=2 + settings.small_views)
        self.student, self.student_head = (
            frozen_copy(self.backbone).requires_grad_(),
            Head(self.backbone.n_features, settings),
        )
        self.head = frozen_copy(self.student_head)
        self.backbone.requires_grad_(False)
        self.register_buffer("centre", torch.zeros(settings.prototypes))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        own, images, draws = self.settings, batch["images"] / 255, batch["draws"].unbind(1)
        area = (own.smallest_crop, 1)
        large = torch.cat(
            [
                augmented(images, draws[0], own.size, area=area, jitter=own.jitter, blur=1.0),
                augmented(
                    images,
                    draws[1],
                    own.size,
                    area=area,
                    jitter=own.jitter,
                    blur=0.1,
                    solarize=own.solarize,
                ),
            ]
        )
        small = [
            augmented(
                images,
                d,
                own.small_size,
                area=(own.smallest_crop / 8, own.smallest_crop),
                jitter=own.jitter,
                blur=0.5,
            )
            for d in draws[2:]
        ]
        features = self.backbone.eval()(large)
        taught = self.head(features).float().unflatten(0, (2, -1))
        learned = torch.cat(
            [self.student(views) for views in (large, *([torch.cat(small)] if small else []))]
        )
        targets = ((taught - self.centre) / TEACHER_TEMPERATURE).softmax(dim=-1)
        targets = balanced(targets) if own.balanced else targets
        loss = distillation_loss(
            self.student_head(learned).float().unflatten(0, (len(draws), -1)), targets
        )
        if self.training and not own.balanced:
            self.centre.lerp_(mean_over_processes(taught.mean(dim=(0, 1))), 1 - CENTRE_MOMENTUM)
        # Zero when every image gets the same output, be it flat or one prototype.
        information = (
            torch.special.entr(targets.mean(dim=(0, 1))).sum()
            - torch.special.entr(targets).sum(dim=-1).mean()
        )
        return {"loss": loss, "information": information, "spread": spread(features)}

    def backbone_copies(self) -> list[nn.Module]:
        return [self.student]

    def make_optimizer(self) -> torch.optim.Optimizer:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        groups = [
            {"params": [p for p in trained if (p.ndim > 1) == matrices], "weight_decay": 0.0}
            for matrices in (True, False)
        ]
        return torch.optim.AdamW(groups, self.settings.learning_rate, fused=True)

    def update(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        own = self.settings
        set_warm_cosine_rate(optimizer, own, step)
        optimizer.param_groups[0]["weight_decay"] = cosine(
            own.weight_decay, 10 * own.weight_decay, step, own.steps
        )
        if step < own.steps // 300:
            self.student_head.prototypes.grad = None
        nn.utils.clip_grad_norm_(self.parameters(), _MAX_GRADIENT)
        optimizer.step()
        for teacher, student in ((self.backbone, self.student), (self.head, self.student_head)):
            update_moving_average(teacher, student, cosine(own.momentum, 1.0, step, own.steps))

    @classmethod
    def bytes_per_sample(cls, own: Any) -> int:
        tokens = (2 * own.size**2 + own.small_views * own.small_size**2) / own.patch**2
        return int(
            4 * (18 * tokens * own.width * own.depth + 4 * (2 + own.small_views) * own.prototypes)
        )


def balanced(targets: Tensor) -> Tensor:
    """Three rounds of Sinkhorn's scaling, after which the batch uses the prototypes about equally."""
    for _ in range(3):
        use = mean_over_processes(targets.mean(dim=(0, 1)))
        targets = functional.normalize(targets / use.clamp(min=1e-20), p=1, dim=-1)
    return targets


def distillation_loss(student: Tensor, targets: Tensor) -> Tensor:
    """The mean cross-entropy over pairs of different views.

    Both are (n_views, n_images, n_prototypes), and the student's first views are the teacher's.
    """
    guesses = (student / STUDENT_TEMPERATURE).log_softmax(dim=-1)
    pairs = -torch.einsum("tnp,snp->ts", targets, guesses) / student.shape[1]
    return (pairs.sum() - pairs.diagonal().sum()) / (pairs.numel() - len(pairs))
