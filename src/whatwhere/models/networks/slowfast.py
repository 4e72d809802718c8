"""SlowFast R50, 8 x 8 (Feichtenhofer et al., 2019).

Submodules are named as in the published checkpoint, which therefore loads as it is.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn

N_FAST_FRAMES = 32
N_SLOW_FRAMES = 8
FRAME_RATE = 15.0
"""Of the fast pathway in training: every second frame of 30 a second."""

_N_STAGES = 5
_N_CLASSES = 400
_STEM_WIDTH = 64
_FAST_NARROWING = 8
"""The slow pathway has this many times the fast one's channels."""
_EXPANSION = 4
_RESIDUAL_STAGES = ((3, 1, 1), (4, 2, 1), (6, 2, 3), (3, 2, 3))
"""Each one's number of blocks, its spatial stride, and the frames that its slow kernels span."""


def _conv(
    n_in: int, n_out: int, *, frames: int = 1, side: int = 1, stride: int = 1, time_stride: int = 1
) -> nn.Conv3d:
    conv = nn.Conv3d(
        n_in,
        n_out,
        (frames, side, side),
        stride=(time_stride, stride, stride),
        padding=(frames // 2, side // 2, side // 2),
        bias=False,
    )
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return conv


def _sequence(**parts: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(parts))


def _stem(width: int, frames: int) -> nn.Sequential:
    return _sequence(
        conv=_conv(3, width, frames=frames, side=7, stride=2),
        norm=nn.BatchNorm3d(width),
        activation=nn.ReLU(),
        pool=nn.MaxPool3d((1, 3, 3), stride=(1, 2, 2), padding=(0, 1, 1)),
    )


class Bottleneck(nn.Module):
    def __init__(self, n_in: int, width: int, frames: int, stride: int) -> None:
        super().__init__()
        n_out = _EXPANSION * width
        self.projects = n_in != n_out or stride > 1
        if self.projects:
            self.branch1_conv = _conv(n_in, n_out, stride=stride)
            self.branch1_norm = nn.BatchNorm3d(n_out)
        last_norm = nn.BatchNorm3d(n_out)
        # Training starts with each block passing its input on.
        nn.init.zeros_(last_norm.weight)
        self.branch2 = _sequence(
            conv_a=_conv(n_in, width, frames=frames),
            norm_a=nn.BatchNorm3d(width),
            act_a=nn.ReLU(),
            conv_b=_conv(width, width, side=3, stride=stride),
            norm_b=nn.BatchNorm3d(width),
            act_b=nn.ReLU(),
            conv_c=_conv(width, n_out),
            norm_c=last_norm,
        )
        self.activation = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        skip = self.branch1_norm(self.branch1_conv(x)) if self.projects else x
        return self.activation(skip + self.branch2(x))


def _residual_blocks(n_in: int, width: int, n_blocks: int, frames: int, stride: int) -> nn.Module:
    first = Bottleneck(n_in, width, frames, stride)
    rest = [Bottleneck(_EXPANSION * width, width, frames, 1) for _ in range(n_blocks - 1)]
    return _sequence(res_blocks=nn.Sequential(first, *rest))


def _lateral_connection(n_fast: int) -> nn.Module:
    """From the fast pathway's channels to twice as many, at the slow pathway's rate."""
    time_stride = N_FAST_FRAMES // N_SLOW_FRAMES
    return _sequence(
        conv_fast_to_slow=_conv(n_fast, 2 * n_fast, frames=7, time_stride=time_stride),
        norm=nn.BatchNorm3d(2 * n_fast),
        activation=nn.ReLU(),
    )


class Stage(nn.Module):
    """One stage of both pathways. The lateral connection's output joins the slow channels."""

    def __init__(self, slow: nn.Module, fast: nn.Module, lateral: nn.Module | None) -> None:
        super().__init__()
        self.multipathway_blocks = nn.ModuleList([slow, fast])
        self.multipathway_fusion = lateral

    def forward(self, slow: Tensor, fast: Tensor) -> tuple[Tensor, Tensor]:
        slow = self.multipathway_blocks[0](slow)
        fast = self.multipathway_blocks[1](fast)
        if self.multipathway_fusion is not None:
            slow = torch.cat([slow, self.multipathway_fusion(fast)], dim=1)
        return slow, fast


def _published_blocks() -> nn.ModuleList:
    n_slow = _STEM_WIDTH
    n_fast = n_slow // _FAST_NARROWING
    blocks = nn.ModuleList([Stage(_stem(n_slow, 1), _stem(n_fast, 5), _lateral_connection(n_fast))])
    for index, (n_blocks, stride, slow_frames) in enumerate(_RESIDUAL_STAGES):
        width = _STEM_WIDTH * 2**index
        slow = _residual_blocks(n_slow + 2 * n_fast, width, n_blocks, slow_frames, stride)
        fast = _residual_blocks(n_fast, width // _FAST_NARROWING, n_blocks, 3, stride)
        n_slow = _EXPANSION * width
        n_fast = n_slow // _FAST_NARROWING
        is_last = index == len(_RESIDUAL_STAGES) - 1
        blocks.append(Stage(slow, fast, None if is_last else _lateral_connection(n_fast)))
    # The checkpoint's pool and Kinetics classifier. Neither is run.
    return blocks.extend([nn.Identity(), _sequence(proj=nn.Linear(n_slow + n_fast, _N_CLASSES))])


class SlowFast(nn.Module):
    """(n, 3, 32, H, W) to the slow pathway's last stage, (n, 2048, 8, H / 32, W / 32).

    `network` holds the weights. `slow` and `fast` only give each stage's output a layer name.
    """

    pathway_names = ("slow", "fast")

    def __init__(self) -> None:
        super().__init__()
        self.network = nn.ModuleDict({"blocks": _published_blocks()})
        names = [f"stage{number}" for number in range(1, _N_STAGES + 1)]
        self.slow = nn.ModuleDict({name: nn.Identity() for name in names})
        self.fast = nn.ModuleDict({name: nn.Identity() for name in names})

    def forward(self, clips: Tensor) -> Tensor:
        slow_frames = torch.linspace(0, clips.shape[2] - 1, N_SLOW_FRAMES).long()
        slow = clips[:, :, slow_frames]
        fast = clips
        for name, stage in zip(self.slow, self.network["blocks"].children(), strict=False):
            slow, fast = stage(slow, fast)
            slow = self.slow[name](slow)
            fast = self.fast[name](fast)
        return slow
