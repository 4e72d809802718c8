"""The 3D ResNet with parallel pathways of Bakhtiari et al. (2021)."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from whatwhere._kernels import fused_block
from whatwhere._utils import references
from whatwhere._utils.errors import InputError
from whatwhere.models.model import Model
from whatwhere.models.networks.norm import BatchNorm, conv_norm, folded, is_watched
from whatwhere.models.networks.stem import Stem
from whatwhere.models.seeding import seeded

BLOCK_FRAMES = 5
BRANCH_DROP = 0.2
CHANNEL_DROP = 0.1


@dataclass(frozen=True)
class Architecture:
    pathways: int = 2
    depth: int = 10
    """Blocks in each pathway."""
    width: int = 256
    """Shared out among the pathways. Together they give half this many channels."""
    size: int = 64
    """Of the input, in pixels."""

    def __post_init__(self) -> None:
        if min(self.pathways, self.depth, self.width) < 1 or self.width % (8 * self.pathways):
            raise InputError(
                "Pathways and depth must be at least 1, and the width a multiple of 8 for each "
                f"pathway; got {self.pathways}, {self.depth} and {self.width}."
            )
        if self.size < 8 or self.size % 4:
            raise InputError(f"The size must be a multiple of 4 from 8 up, not {self.size}.")


class Block(nn.Module):
    def __init__(self, n_in: int, width: int, n_taps: int) -> None:
        super().__init__()
        inner, n_out = width // 8, width // 2
        self.conv1 = nn.Conv3d(n_in, inner, (n_taps, 1, 1), padding=(n_taps // 2, 0, 0), bias=False)
        self.norm1 = BatchNorm(inner)
        self.conv2 = nn.Conv3d(inner, inner, (1, 3, 3), padding=(0, 1, 1), bias=False)
        self.norm2 = BatchNorm(inner)
        self.conv3 = nn.Conv3d(inner, n_out, 1, bias=False)
        self.norm3 = BatchNorm(n_out)
        self.skip = nn.Conv3d(n_in, n_out, 1, bias=False) if n_in != n_out else None
        self.skip_norm = BatchNorm(n_out) if n_in != n_out else None
        self.drop = nn.Dropout(BRANCH_DROP)
        for module in self.children():
            if isinstance(module, nn.Conv3d):
                # The statistics of the published weights, from which the paper starts.
                nn.init.normal_(module.weight, -0.009, 0.152)

    def forward(self, x: Tensor) -> Tensor:
        pairs = [(self.conv1, self.norm1), (self.conv2, self.norm2), (self.conv3, self.norm3)]
        pairs += [(self.skip, self.skip_norm)] if self.skip and self.skip_norm else []
        if self._is_only_evaluated() and fused_block.suits(x, [conv for conv, _ in pairs]):
            return fused_block.run(
                x, [folded(conv, *norm.running_affine()) for conv, norm in pairs]
            )
        branch = conv_norm(self.conv1, self.norm1, x).relu_()
        branch = conv_norm(self.conv2, self.norm2, branch).relu_()
        branch = conv_norm(self.conv3, self.norm3, branch)
        if self.skip is not None and self.skip_norm is not None:
            x = conv_norm(self.skip, self.skip_norm, x)
        if self.training and self.drop.p:
            return torch.addcmul(x, branch, self.drop(x.new_ones(len(x), 1, 1, 1, 1))).relu_()
        return branch.add_(x).relu_()

    def _is_only_evaluated(self) -> bool:
        training = torch.is_grad_enabled() or any(part.training for part in self.modules())
        return not training and not is_watched(*self.children())


class PathwayNetwork(nn.Module):
    """(n, 3, T, H, W) to (n, width / 2, T, H / 4, W / 4)."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        width = architecture.width // architecture.pathways
        self.stem = Stem(width)
        self.pathway_names = [f"path{p + 1}" for p in range(architecture.pathways)]
        for name in self.pathway_names:
            pathway = nn.Sequential()
            for b in range(architecture.depth):
                block = Block(width // 2 if b else width, width, n_taps=3 if b % 2 else 1)
                pathway.add_module(f"block{b + 1}", block)
            self.add_module(name, pathway)
        self.drop = nn.Dropout3d(CHANNEL_DROP)

    def forward(self, clips: Tensor) -> Tensor:
        shared = self.stem(clips)
        merged = torch.cat([self.get_submodule(name)(shared) for name in self.pathway_names], dim=1)
        return self.drop(merged) if self.training else merged

    def averaged(self, clips: Tensor) -> Tensor:
        """The output averaged over time, (n, width / 2, H / 4, W / 4), without making it whole."""
        shared = self.stem(clips)
        ends = [
            self.get_submodule(name)(shared).movedim(1, -1).mean(dim=1)
            for name in self.pathway_names
        ]
        return self.drop(torch.cat(ends, dim=-1).movedim(-1, 1)[:, :, None])[:, :, 0]

    def as_model(self, name: str) -> Model:
        blocks = [layer for layer, module in self.named_modules() if isinstance(module, Block)]
        size = self.architecture.size
        return Model(
            self,
            name=name,
            frames=BLOCK_FRAMES,
            size=size,
            layers=["stem", *blocks],
            citation=references.BAKHTIARI,
            untrained=functools.partial(untrained, self.architecture),
        )


def untrained(architecture: Architecture, seed: int) -> PathwayNetwork:
    with seeded(seed):
        return PathwayNetwork(architecture)
