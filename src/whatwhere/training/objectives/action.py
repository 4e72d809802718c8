"""Supervised action recognition: one linear layer on the pathways' average output."""

from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn import functional

from whatwhere.training.data.clips import PAPER_CLIPS, PRESETS, ClipObjective, ClipSettings
from whatwhere.training.objective import Batch


class Action(ClipObjective):
    settings_class, labelled = ClipSettings, True
    recipes: ClassVar[dict[str, dict[str, Any]]] = {"default": {}, "paper": PAPER_CLIPS}
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "tiny": PRESETS["tiny"] | {"batch_size": 16},
        "laptop": PRESETS["laptop"]
        | {"batch_size": 32, "steps": 1500, "learning_rate": 5e-4, "validation_batches": 16},
        # 300 passes over UCF101's 9,537 training videos.
        "full": {
            "batch_size": 256,
            "steps": 11_200,
            "learning_rate": 5e-4,
            "validate_every": 112,
            "snapshot_every": 560,
        },
    }

    def __init__(self, settings: ClipSettings, data: str, seed: int) -> None:
        super().__init__(settings, data, seed)
        self.classifier = nn.Linear(self.n_channels, len(self.data.classes))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.classifier(self.encode(batch["clips"]).mean(dim=(1, 3, 4)))
        return {
            "loss": functional.cross_entropy(logits, batch["labels"]),
            "accuracy": (logits.argmax(dim=1) == batch["labels"]).float().mean(),
        }
