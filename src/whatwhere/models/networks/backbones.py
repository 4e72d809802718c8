"""The backbones that can be trained, by the names that runs store."""

from typing import Any

from whatwhere.models.networks.backbone import Backbone
from whatwhere.models.networks.grnn import GRNN
from whatwhere.models.networks.image_networks import ResNet, ViT
from whatwhere.models.networks.pathways import PathwayNetwork
from whatwhere.models.seeding import seeded

BACKBONES: dict[str, type[Backbone]] = {
    "pathways": PathwayNetwork,
    "grnn": GRNN,
    "resnet": ResNet,
    "vit": ViT,
}


def new_backbone(name: str, architecture: Any, seed: int) -> Backbone:
    """Build a backbone with the weights that a run of this seed starts from."""
    with seeded(seed):
        return BACKBONES[name](architecture)
