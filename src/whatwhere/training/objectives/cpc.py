"""Contrastive predictive coding: from five blocks of a clip, pick out the next three."""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from whatwhere.models.networks.processes import gather, process_index
from whatwhere.training.objective import Batch
from whatwhere.training.objectives.contrastive import contrastive_loss
from whatwhere.training.objectives.future_prediction import (
    N_PREDICTED,
    FuturePrediction,
    FuturePredictionSettings,
    step_accuracy,
)

TEMPERATURE, STEP_TEMPERATURE = 0.1, 0.05


class CPCSettings(FuturePredictionSettings, frozen=True):
    cosine: bool = False
    """Score by the cosine over a temperature, not by a plain dot product."""
    step_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Of the loss, that which sets a prediction only against other times at its own place and clip."""


class CPC(FuturePrediction):
    settings_class = CPCSettings
    recipes: ClassVar[dict[str, dict[str, Any]]] = FuturePrediction.recipes | {
        "default": FuturePrediction.recipes["default"] | {"cosine": True, "step_share": 0.9}
    }

    def foresee(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        seen, future = self.features(clips).tensor_split([-N_PREDICTED], dim=1)
        predicted, true = self.predict(seen), future.movedim(2, -1)
        if self.settings.cosine:
            predicted, true = (functional.normalize(v.float(), dim=-1) for v in (predicted, true))
            predicted = predicted / TEMPERATURE
        return predicted, true

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        predicted, true = self.foresee(batch["clips"])
        queries, keys = predicted.flatten(0, -2), gather(true.flatten(0, -2))
        right = torch.arange(len(queries), device=queries.device) + process_index() * len(queries)
        loss, places = contrastive_loss(queries, keys, right)
        scores = self.step_scores(predicted, true)
        if share := self.settings.step_share:
            sharpened = scores * (TEMPERATURE / STEP_TEMPERATURE)
            loss = torch.lerp(
                loss, -sharpened.log_softmax(dim=2).diagonal(dim1=1, dim2=2).mean(), share
            )
        return {
            "loss": loss,
            "top1": (places < 1).float().mean(),
            "top3": (places < 3).float().mean(),
            "step_accuracy": step_accuracy(scores.detach()).mean(),
        }
