"""SimCLR: two views of an image must find each other among all the views of a batch."""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from whatwhere.models.networks.norm import BatchNorm
from whatwhere.models.networks.processes import gather, process_index
from whatwhere.training.data.augment import augmented
from whatwhere.training.data.images import ImageSampler, ImageSettings, spread
from whatwhere.training.objective import Batch, Objective, set_warm_cosine_rate


class SimCLRSettings(ImageSettings, frozen=True):
    smallest_crop: NonNegativeFloat = 0.08
    temperature: PositiveFloat = 0.1
    optimizer: Literal["lars", "adam"] = "lars"
    weight_decay: NonNegativeFloat = 1e-6


class LARS(torch.optim.SGD):
    """SGD with momentum, each weight matrix stepping in proportion to its own norm."""

    def __init__(
        self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float
    ) -> None:
        super().__init__(parameters, learning_rate, momentum=0.9)
        self._decay = weight_decay

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for weight in self.param_groups[0]["params"]:
            if weight.ndim > 1 and weight.grad is not None:
                size, step = weight.norm(), weight.grad.add_(weight, alpha=self._decay).norm()
                weight.grad.mul_(torch.where((size > 0) & (step > 0), 1e-3 * size / step, 1.0))
        return super().step(closure)


class SimCLR(Objective):
    settings_class, network = SimCLRSettings, "resnet"
    schedule_spans_run = True
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "tiny": {
            "depth": 10,
            "width": 8,
            "size": 32,
            "head": 64,
            "smallest_crop": 0.3,
            "optimizer": "adam",
            "batch_size": 16,
            "steps": 20,
            "learning_rate": 3e-3,
            "validate_every": 10,
            "validation_batches": 2,
            "snapshot_every": 10,
        },
        "laptop": {
            "depth": 10,
            "width": 32,
            "size": 48,
            "head": 512,
            "smallest_crop": 0.3,
            "optimizer": "adam",
            "batch_size": 64,
            "steps": 1500,
            "learning_rate": 3e-3,
            "validate_every": 100,
            "snapshot_every": 500,
        },
        # 300 passes over the paper's 28,345 images.
        "full": {
            "depth": 50,
            "width": 64,
            "batch_size": 256,
            "steps": 33_200,
            "learning_rate": 0.3,
            "validate_every": 332,
            "snapshot_every": 3320,
        },
    }
    recipes: ClassVar[dict[str, dict[str, Any]]] = {
        "default": {},
        "paper": {"optimizer": "adam", "learning_rate": 3e-4, "temperature": 0.07},
    }

    def __init__(self, settings: SimCLRSettings, data: str, seed: int) -> None:
        super().__init__(settings, data, seed)
        self.data = ImageSampler(data, settings.size, n_views=2)
        self.head = nn.Sequential(
            nn.Linear(self.backbone.n_features, settings.head, bias=False),
            BatchNorm(settings.head),
            nn.ReLU(),
            nn.Linear(settings.head, 128),
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        own, images = self.settings, batch["images"] / 255
        views = [
            augmented(images, draws, own.size, area=(own.smallest_crop, 1), jitter=0.8, blur=0.5)
            for draws in batch["draws"].unbind(1)
        ]
        features = self.backbone(torch.cat(views))
        loss, top1 = pair_loss(self.head(features), own.temperature)
        return {"loss": loss, "top1": top1, "spread": spread(features)}

    def make_optimizer(self) -> torch.optim.Optimizer:
        own = self.settings
        return (
            LARS(self.parameters(), own.learning_rate, own.weight_decay)
            if own.optimizer == "lars"
            else super().make_optimizer()
        )

    def update(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        set_warm_cosine_rate(optimizer, self.settings, step)
        optimizer.step()

    @classmethod
    def bytes_per_sample(cls, own: Any) -> int:
        return int(2 * 40 * own.depth * own.size**2)


def pair_loss(embeddings: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """NT-Xent and top-1, where the second half of the rows are the other views of the first."""
    own, rows = (
        functional.normalize(embeddings.float(), dim=1),
        torch.arange(len(embeddings), device=embeddings.device),
    )
    scores, itself = own @ gather(own).T / temperature, rows + process_index() * len(own)
    scores[rows, itself] = -torch.inf
    partner = itself.roll(len(own) // 2)
    return functional.cross_entropy(scores, partner), (
        scores.argmax(dim=1) == partner
    ).float().mean()
