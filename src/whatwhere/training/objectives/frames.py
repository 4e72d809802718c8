"""Pixel prediction: from five blocks of a clip, draw the frames of the next three."""

from torch import Tensor, nn
from torch.nn import functional

from whatwhere.models.networks.backbone import Backbone
from whatwhere.models.networks.pathways import BLOCK_FRAMES
from whatwhere.training.data.batches import Batch, Data
from whatwhere.training.objectives.future_prediction import (
    N_PREDICTED,
    N_SEEN,
    FuturePrediction,
    step_accuracy,
)
from whatwhere.training.settings import RunSettings

_PATCH = 4
"""The stride of the backbone's feature map, in pixels."""
_N_SEEN_FRAMES = N_SEEN * BLOCK_FRAMES


class Frames(FuturePrediction):
    """Has CPC's head, and decodes each predicted vector into a patch of five frames."""

    def __init__(self, run_settings: RunSettings, backbone: Backbone, data: Data) -> None:
        super().__init__(run_settings, backbone, data)
        self.decoder = nn.Linear(backbone.n_features, BLOCK_FRAMES * 3 * _PATCH**2)

    def foresee(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        past, future = clips.tensor_split([_N_SEEN_FRAMES], dim=1)
        predicted_features = self.predict(self.features(past))
        return self.decoder(predicted_features).float(), self._patches(future)

    def step_scores(self, predicted: Tensor, true: Tensor) -> Tensor:
        return -(predicted[:, :, None] - true[:, None]).square().sum(dim=-1)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        predicted, true = self.foresee(batch["clips"])
        last_frame = batch["clips"][:, _N_SEEN_FRAMES - 1, None]
        repeated = self._patches(last_frame.expand(-1, N_PREDICTED * BLOCK_FRAMES, -1, -1, -1))
        return {
            "loss": functional.mse_loss(predicted, true),
            "copy_loss": functional.mse_loss(repeated, true),
            "step_accuracy": step_accuracy(self.step_scores(predicted.detach(), true)).mean(),
        }

    def _patches(self, frames: Tensor) -> Tensor:
        """uint8 (n, n_frames, H, W, 3) to normalised (n, n_blocks, H / 4, W / 4, n_values)."""
        blocks = self.as_input(frames).transpose(1, 2).unflatten(1, (-1, BLOCK_FRAMES))
        return functional.pixel_unshuffle(blocks.flatten(2, 3), _PATCH).movedim(2, -1)
