"""The image backbones, a ResNet and a vision transformer, at any size."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from whatwhere._utils import references
from whatwhere._utils.errors import InputError, require_known
from whatwhere.models.model import Model
from whatwhere.models.networks.backbone import Backbone
from whatwhere.models.networks.norm import BatchNorm

_WIDEST_VECTOR = 16
_RESNET_BLOCKS = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}
"""By depth, the number of blocks in each stage."""
_ATTENTION_HEAD_WIDTH = 64


@dataclass(frozen=True)
class ResNetArchitecture:
    depth: int = 50
    width: int = 64
    """Channels of the first stage."""
    size: int = 224

    def __post_init__(self) -> None:
        require_known("depth of ResNet", self.depth, _RESNET_BLOCKS)


class ResNet(Backbone):
    """A ResNet without its classifier: (n, 3, H, W) to (n, n_features)."""

    input_kind = "images"
    architecture_class = ResNetArchitecture
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "tiny": {"depth": 10, "width": 8, "size": 32},
        "laptop": {"depth": 10, "width": 32, "size": 48},
    }

    def __init__(self, architecture: ResNetArchitecture) -> None:
        from timm.models import resnet

        super().__init__(architecture)
        block: Any = resnet.Bottleneck if architecture.depth == 50 else resnet.BasicBlock
        self.network = resnet.ResNet(
            block,
            _RESNET_BLOCKS[architecture.depth],
            num_classes=0,
            channels=tuple(architecture.width * 2**stage for stage in range(4)),
            norm_layer=BatchNorm,
        )
        self.n_features = self.network.num_features

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self._in_safe_layout(images))

    def embed(self, inputs: Tensor) -> Tensor:
        return self(inputs)

    def feature_map(self, inputs: Tensor) -> Tensor:
        return self.network.forward_features(self._in_safe_layout(inputs))

    def _in_safe_layout(self, images: Tensor) -> Tensor:
        # With channels last, oneDNN's gradient of a strided 1 x 1 convolution overruns its buffer
        # if the channels do not fill whole vectors.
        if images.is_cpu and self.architecture.width % _WIDEST_VECTOR:
            return images.contiguous()
        return images

    def as_model(self, name: str) -> Model:
        return Model(self, name=name, size=self.architecture.size, citation=references.CHEN)

    @staticmethod
    def bytes_per_input(architecture: ResNetArchitecture) -> float:
        return 40 * architecture.depth * architecture.size**2


@dataclass(frozen=True)
class ViTArchitecture:
    depth: int = 12
    width: int = 384
    size: int = 224
    patch: int = 16
    convolutional: bool = False
    """Make the tokens with strided 3 x 3 convolutions (Xiao et al., 2021), not one large one."""

    def __post_init__(self) -> None:
        if self.patch < 1 or self.size % self.patch or self.width % _ATTENTION_HEAD_WIDTH:
            raise InputError(
                "A ViT's width must be a multiple of 64, and its size a multiple of its patch; "
                f"got a width of {self.width}, a size of {self.size} and a patch of {self.patch}."
            )
        is_power_of_two = self.patch > 1 and self.patch.bit_count() == 1
        if self.convolutional and not is_power_of_two:
            raise InputError(
                f"A convolutional stem needs a patch of 2, 4, 8, 16 and so on, not {self.patch}."
            )


def _convolutional_stem(patch: int, width: int) -> nn.Sequential:
    """Halve the image's side, and double its channels, until each patch is one position."""
    stem = nn.Sequential()
    n_in = 3
    for halvings_left in reversed(range(patch.bit_length() - 1)):
        n_out = max(width // 2**halvings_left, 16)
        stem.append(nn.Conv2d(n_in, n_out, 3, stride=2, padding=1, bias=False))
        stem.append(nn.GroupNorm(1, n_out))
        stem.append(nn.ReLU())
        n_in = n_out
    return stem.append(nn.Conv2d(n_in, width, 1))


class ViT(Backbone):
    """A vision transformer: (n, 3, H, W) to its class token, (n, n_features)."""

    input_kind = "images"
    architecture_class = ViTArchitecture
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "tiny": {"depth": 1, "width": 64, "size": 16, "patch": 4},
        "laptop": {"depth": 3, "width": 128, "size": 32, "patch": 8, "convolutional": True},
    }

    def __init__(self, architecture: ViTArchitecture) -> None:
        from timm.models.vision_transformer import VisionTransformer

        super().__init__(architecture)
        self.n_features = architecture.width
        self.network = VisionTransformer(
            architecture.size,
            architecture.patch,
            num_classes=0,
            embed_dim=architecture.width,
            depth=architecture.depth,
            num_heads=architecture.width // _ATTENTION_HEAD_WIDTH,
            drop_path_rate=0.1,
            dynamic_img_size=True,
        )
        if architecture.convolutional:
            stem = _convolutional_stem(architecture.patch, architecture.width)
            self.network.patch_embed.proj = stem

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def embed(self, inputs: Tensor) -> Tensor:
        return self(inputs)

    def feature_map(self, inputs: Tensor) -> Tensor:
        patch_tokens = self.network.forward_features(inputs)[:, self.network.num_prefix_tokens :]
        n_rows = inputs.shape[2] // self.architecture.patch
        return patch_tokens.mT.unflatten(2, (n_rows, -1))

    def as_model(self, name: str) -> Model:
        blocks = [f"network.blocks.{block}" for block in range(self.architecture.depth)]
        return Model(
            self,
            name=name,
            size=self.architecture.size,
            layers=[*blocks, "network.norm"],
            citation=references.CARON,
        )

    @staticmethod
    def bytes_per_input(architecture: ViTArchitecture) -> float:
        n_tokens = (architecture.size / architecture.patch) ** 2
        return 4 * 18 * n_tokens * architecture.width * architecture.depth
