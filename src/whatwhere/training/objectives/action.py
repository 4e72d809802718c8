"""Supervised action recognition: one linear layer on the backbone's embedding of a clip."""

from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional

from whatwhere._storage.cache import Cache
from whatwhere.models.networks.backbone import Backbone
from whatwhere.training.data.batches import Batch, Data
from whatwhere.training.data.clips import PAPER_CLIPS, open_clips
from whatwhere.training.objective import Objective
from whatwhere.training.settings import Presets, RunSettings


class Action(Objective):
    """Names the class of a clip of five frames."""

    default_backbone = "pathways"
    presets: ClassVar[Presets] = {
        "tiny": Objective.presets["tiny"] | {"batch_size": 16},
        "laptop": {
            "batch_size": 32,
            "steps": 1500,
            "learning_rate": 5e-4,
            "validate_every": 100,
            "validation_batches": 16,
            "snapshot_every": 500,
        },
        # 300 epochs of UCF101's 9,537 training videos.
        "full": {
            "batch_size": 256,
            "steps": 11_200,
            "learning_rate": 5e-4,
            "validate_every": 112,
            "snapshot_every": 560,
        },
    }
    recipes: ClassVar[Presets] = {"default": {}, "paper": PAPER_CLIPS}

    def __init__(self, run_settings: RunSettings, backbone: Backbone, data: Data) -> None:
        super().__init__(run_settings, backbone, data)
        self.classifier = nn.Linear(backbone.n_features, len(data.classes))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.classifier(self.backbone.embed(self.as_input(batch["clips"])))
        labels = batch["labels"]
        return {
            "loss": functional.cross_entropy(logits, labels),
            "accuracy": (logits.argmax(dim=1) == labels).float().mean(),
        }

    @classmethod
    def open_data(cls, source: str, settings: RunSettings, cache: Cache) -> Data:
        return open_clips(source, settings, cache, labelled=True)
