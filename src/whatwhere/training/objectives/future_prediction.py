"""What the objectives that foresee three blocks of a clip from five have in common."""

import abc
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from whatwhere.models.networks.gru import ConvGRU
from whatwhere.models.networks.norm import BatchNorm
from whatwhere.models.networks.pathways import BLOCK_FRAMES
from whatwhere.training.data.clips import PAPER_CLIPS, PRESETS, ClipObjective, ClipSettings

N_SEEN, N_PREDICTED = 5, 3
_WARM_STEPS, _HALVING_STEPS = 15, 300


class FuturePredictionSettings(ClipSettings, frozen=True):
    head: Literal["gru", "changes"] = "gru"
    """The paper's GRU; or two layers on the last block's features and on its last two changes."""
    dropout: bool = True
    """It is drawn anew for each block, which drowns the small changes from one block to the next."""
    decay: bool = False
    """The learning rate warms up, then falls as 1 / (1 + step / 300), however long the run is."""


class FuturePrediction(ClipObjective):
    n_blocks, presets = N_SEEN + N_PREDICTED, PRESETS
    recipes: ClassVar[dict[str, dict[str, Any]]] = {
        "default": {
            "head": "changes",
            "dropout": False,
            "decay": True,
            "vary": True,
            "learning_rate": 1e-2,
        },
        "paper": PAPER_CLIPS,
    }

    def __init__(self, settings: FuturePredictionSettings, data: str, seed: int) -> None:
        super().__init__(settings, data, seed)
        n = self.n_channels
        if settings.head == "gru":
            self.gru = ConvGRU(n, nn.Conv2d, kernel=1, drop=0.1)
            self.predictor = nn.Sequential(nn.Conv2d(n, n, 1), nn.ReLU(), nn.Conv2d(n, n, 1))
            for name, parameter in (
                *self.gru.named_parameters(),
                *self.predictor.named_parameters(),
            ):
                (nn.init.orthogonal_ if name.endswith("weight") else nn.init.zeros_)(parameter)
        else:
            self.centre = BatchNorm(n, affine=False)
            self.extrapolator = nn.Sequential(
                nn.Linear(3 * n, 2 * n), nn.ReLU(), nn.Linear(2 * n, N_PREDICTED * n)
            )
        for module in () if settings.dropout else self.modules():
            if isinstance(module, nn.Dropout | nn.Dropout3d):
                module.p = 0.0

    def features(self, clips: Tensor) -> Tensor:
        """As `encode`, from the first block that the head reads."""
        if self.settings.head == "gru":
            return self.encode(clips)
        encoded = self.encode(clips[:, (N_SEEN - 3) * BLOCK_FRAMES :])
        return self.centre(encoded.flatten(0, 1)).unflatten(0, encoded.shape[:2])

    def predict(self, seen: Tensor) -> Tensor:
        """From the `features` of the seen blocks, to (n, N_PREDICTED, H, W, C)."""
        if self.settings.head == "changes":
            older, old, last = seen.movedim(2, -1).unbind(1)
            steps = self.extrapolator(torch.cat([last, last - old, old - older], dim=-1))
            return steps.unflatten(-1, (N_PREDICTED, -1)).movedim(-2, 1)
        state = torch.zeros_like(seen[:, 0])
        for block in seen.unbind(1):
            state = self.gru(block, state)
        predictions = [self.predictor(state)]
        for _ in range(N_PREDICTED - 1):
            state = self.gru(predictions[-1].relu(), state)
            predictions.append(self.predictor(state))
        return torch.stack([prediction.movedim(1, -1) for prediction in predictions], dim=1)

    @abc.abstractmethod
    def foresee(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        """What is predicted and what comes true, each (n, N_PREDICTED, H, W, C)."""

    def step_scores(self, predicted: Tensor, true: Tensor) -> Tensor:
        """(n, predicted step, true step, H, W): how well they match at each place in each clip."""
        return (predicted[:, :, None].float() * true[:, None]).sum(dim=-1)

    def update(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        if self.settings.decay:
            share = min(1.0, (step + 1) / _WARM_STEPS) / (1 + step / _HALVING_STEPS)
            optimizer.param_groups[0]["lr"] = share * self.settings.learning_rate
        optimizer.step()


def step_accuracy(scores: Tensor) -> Tensor:
    """For each clip, how often the right step has the highest of the `step_scores`; ties share.

    Unlike in top-k, knowing the clip and the place is no help.
    """
    wins = functional.normalize((scores == scores.amax(dim=2, keepdim=True)).float(), p=1, dim=2)
    return wins.diagonal(dim1=1, dim2=2).mean(dim=(1, 2, 3))
