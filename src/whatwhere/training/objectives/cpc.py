"""Contrastive predictive coding: from five blocks of a clip, pick out the next three."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from whatwhere.models.networks.processes import gather, process_index
from whatwhere.training.data.batches import Batch
from whatwhere.training.objectives.contrastive import contrastive_loss
from whatwhere.training.objectives.future_prediction import (
    N_PREDICTED,
    FuturePrediction,
    FuturePredictionSettings,
    step_accuracy,
)
from whatwhere.training.settings import Presets

TEMPERATURE = 0.1
STEP_TEMPERATURE = 0.05


class CPCSettings(FuturePredictionSettings, frozen=True):
    cosine: bool = False
    """Score by the cosine over a temperature, not by a plain dot product."""
    step_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of the loss whose only negatives are other steps at the same position and clip."""


class CPC(FuturePrediction):
    """A prediction must score the true features above those of other positions, steps and clips."""

    settings_class = CPCSettings
    recipes: ClassVar[Presets] = FuturePrediction.recipes | {
        "default": FuturePrediction.recipes["default"] | {"cosine": True, "step_share": 0.9}
    }

    def foresee(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        past, future = self.features(clips).tensor_split([-N_PREDICTED], dim=1)
        predicted = self.predict(past)
        true = future.movedim(2, -1)
        if self.settings.cosine:
            predicted = functional.normalize(predicted.float(), dim=-1) / TEMPERATURE
            true = functional.normalize(true.float(), dim=-1)
        return predicted, true

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        predicted, true = self.foresee(batch["clips"])
        queries = predicted.flatten(0, -2)
        keys = gather(true.flatten(0, -2))
        first_key = process_index() * len(queries)
        targets = first_key + torch.arange(len(queries), device=queries.device)
        loss, ranks = contrastive_loss(queries, keys, targets)

        scores = self.step_scores(predicted, true)
        if self.settings.step_share:
            log_probabilities = (scores * (TEMPERATURE / STEP_TEMPERATURE)).log_softmax(dim=2)
            step_loss = -log_probabilities.diagonal(dim1=1, dim2=2).mean()
            loss = torch.lerp(loss, step_loss, self.settings.step_share)
        return {
            "loss": loss,
            "top1": (ranks < 1).float().mean(),
            "top3": (ranks < 3).float().mean(),
            "step_accuracy": step_accuracy(scores.detach()).mean(),
        }
