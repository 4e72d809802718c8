"""Pixel prediction: from five blocks of a clip, draw the frames of the next three."""

from torch import Tensor, nn
from torch.nn import functional

from whatwhere.models.networks.pathways import BLOCK_FRAMES
from whatwhere.training.objective import Batch
from whatwhere.training.objectives.future_prediction import (
    N_PREDICTED,
    N_SEEN,
    FuturePrediction,
    FuturePredictionSettings,
    step_accuracy,
)

_PATCH = 4
"""The pixels from one place of the backbone's output to the next."""


class Frames(FuturePrediction):
    """CPC's backbone and head. Each predicted vector is decoded into its own patch of five frames."""

    settings_class = FuturePredictionSettings

    def __init__(self, settings: FuturePredictionSettings, data: str, seed: int) -> None:
        super().__init__(settings, data, seed)
        self.decoder = nn.Linear(self.n_channels, BLOCK_FRAMES * 3 * _PATCH**2)

    def foresee(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        seen, future = clips.tensor_split([N_SEEN * BLOCK_FRAMES], dim=1)
        return self.decoder(self.predict(self.features(seen))).float(), self._patches(future)

    def _patches(self, frames: Tensor) -> Tensor:
        """uint8 (n, n_frames, H, W, 3) to normalised (n, n_blocks, H / 4, W / 4, n_values)."""
        blocks = self._as_input(frames).transpose(1, 2).unflatten(1, (-1, BLOCK_FRAMES))
        return functional.pixel_unshuffle(blocks.flatten(2, 3), _PATCH).movedim(2, -1)

    def step_scores(self, predicted: Tensor, true: Tensor) -> Tensor:
        return -(predicted[:, :, None] - true[:, None]).square().sum(dim=-1)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        predicted, true = self.foresee(batch["clips"])
        last = batch["clips"][:, N_SEEN * BLOCK_FRAMES - 1, None]
        copied = self._patches(last.expand(-1, N_PREDICTED * BLOCK_FRAMES, -1, -1, -1))
        return {
            "loss": functional.mse_loss(predicted, true),
            "copy_loss": functional.mse_loss(copied, true),
            "step_accuracy": step_accuracy(self.step_scores(predicted.detach(), true)).mean(),
        }
