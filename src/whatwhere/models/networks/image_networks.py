"""The backbones that SimCLR and DINO train, at any size."""

from dataclasses import dataclass

from torch import Tensor, nn

from whatwhere._utils import references
from whatwhere._utils.errors import InputError, require_known
from whatwhere.models.model import Model
from whatwhere.models.networks.norm import BatchNorm

_RESNET_BLOCKS = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


@dataclass(frozen=True)
class ResNetArchitecture:
    depth: int = 50
    width: int = 64
    """Channels of the first stage."""
    size: int = 224


class ResNet(nn.Module):
    def __init__(self, architecture: ResNetArchitecture) -> None:
        from timm.models import resnet

        super().__init__()
        require_known("depth of ResNet", architecture.depth, _RESNET_BLOCKS)
        self.architecture = architecture
        self.network = resnet.ResNet(
            resnet.Bottleneck if architecture.depth == 50 else resnet.BasicBlock,  # type: ignore[arg-type]
            _RESNET_BLOCKS[architecture.depth],
            num_classes=0,
            channels=tuple(architecture.width * 2**stage for stage in range(4)),
            norm_layer=BatchNorm,
        )
        self.n_features: int = self.network.num_features

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def as_model(self, name: str) -> Model:
        return Model(self, name=name, size=self.architecture.size, citation=references.CHEN)


@dataclass(frozen=True)
class ViTArchitecture:
    depth: int = 12
    width: int = 384
    size: int = 224
    patch: int = 16
    convolutional: bool = False
    """Make the tokens with strided 3 x 3 convolutions (Xiao et al., 2021), not one large one."""


def _convolutional_stem(patch: int, width: int) -> nn.Sequential:
    if patch < 2 or patch.bit_count() > 1:
        raise InputError(
            f"A convolutional stem needs a patch of 2, 4, 8, 16 and so on, not {patch}."
        )
    stem, n_in = nn.Sequential(), 3
    for halvings in reversed(range(patch.bit_length() - 1)):
        n_out = max(width >> halvings, 16)
        stem.extend(
            [nn.Conv2d(n_in, n_out, 3, 2, 1, bias=False), nn.GroupNorm(1, n_out), nn.ReLU()]
        )
        n_in = n_out
    return stem.append(nn.Conv2d(n_in, width, 1))


class ViT(nn.Module):
    def __init__(self, architecture: ViTArchitecture) -> None:
        from timm.models.vision_transformer import VisionTransformer

        super().__init__()
        if architecture.width % 64 or architecture.size % architecture.patch:
            raise InputError(
                "A ViT's width must be a multiple of 64, and its size a multiple of its patch."
            )
        self.architecture, self.n_features = architecture, architecture.width
        self.network = VisionTransformer(
            architecture.size,
            architecture.patch,
            num_classes=0,
            embed_dim=architecture.width,
            depth=architecture.depth,
            num_heads=architecture.width // 64,
            drop_path_rate=0.1,
            dynamic_img_size=True,
        )
        if architecture.convolutional:
            self.network.patch_embed.proj = _convolutional_stem(
                architecture.patch, architecture.width
            )

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def as_model(self, name: str) -> Model:
        layers = [f"network.blocks.{block}" for block in range(self.architecture.depth)]
        return Model(
            self,
            name=name,
            size=self.architecture.size,
            layers=[*layers, "network.norm"],
            citation=references.CARON,
        )
