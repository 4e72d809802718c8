"""The checkpoints published by Bakhtiari et al. (2021), read without running pickled code."""

import pickle
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whatwhere._storage.cache import cache_folder
from whatwhere._utils.errors import InputError
from whatwhere.models.model import Model
from whatwhere.models.networks.pathways import Architecture, PathwayNetwork
from whatwhere.models.seeding import seeded
from whatwhere.models.sources.runs import ACTION_PAPER_INPUT, backbone_weights

ADDRESS = (
    "https://raw.githubusercontent.com/ShahabBakht/ventral-dorsal-model/"
    "a959ac56650468894aa07a2e95eaf80250922791/Checkpoints"
)
FILES = {
    "cpc-1p": ("cpc_p1", ""),
    "cpc-2p": ("cpc_p2", "sha256:cb05c812000cd19f3c7daf0e4d163feebcb806eddb170fbeaaf7b78e67b6a114"),
    "action-1p": (
        "act_recog_p1",
        "sha256:a560d3063b39a424acbc4a27524b976930e112c5bda169948f52d7b694114eb6",
    ),
    "action-2p": (
        "act_recog_p2",
        "sha256:d2f3d1ae8e38e1a794eb762f88a4bb1f4f77eed58d4cdf664c44fdd6da8942f5",
    ),
}
"""Each model's file, and its SHA-256 where known."""

FRAME_RATE = 25 / 3
"""Every third frame of UCF101's 25 a second, as CPC was trained. The authors score the action
networks on the same frames."""

_RENAMES: list[tuple[str, Any]] = [
    (r"^(module\.backbone|visualnet)\.", "backbone."),
    (r"s1\.conv1", "stem.conv"),
    (r"s1\.bn1", "stem.norm"),
    (r"res_blocks\.res(\d+)", lambda match: f"block{int(match[1]) + 1}"),
    (r"branch1_bn", "skip_norm"),
    (r"branch1", "skip"),
    (r"branch2\.([abc])_bn", lambda match: f"norm{'abc'.index(match[1]) + 1}"),
    (r"branch2\.([abc])", lambda match: f"conv{'abc'.index(match[1]) + 1}"),
    (r"^module\.agg\.cell_list\.0\.out_gate", "gru.candidate"),
    (r"^module\.agg\.cell_list\.0\.(\w+)_gate", r"gru.\1"),
    (r"^module\.network_pred", "predictor"),
]
"""From the authors' names for tensors to ours, applied in turn."""
_READ_ERRORS = (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, OSError)


def folder() -> Path:
    """Say where downloaded weights are kept."""
    return cache_folder() / "weights"


def fetch(name: str) -> Path:
    """Download one of `FILES`, unless it is there already."""
    from whatwhere._storage.download import download

    stem, checksum = FILES[name]
    return download(f"{ADDRESS}/{stem}.pth.tar", folder() / f"{stem}.pth.tar", checksum)


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read a checkpoint's tensors under our names: `backbone.*`, and for CPC `gru.*` and `predictor.*`."""
    # The checkpoints hold a NumPy scalar, pickled by NumPy 1.
    scalar = np.float64(0).__reduce__()[0]
    allowed: list[Any] = [
        (scalar, "numpy.core.multiarray.scalar"),
        np.dtype,
        np.dtypes.Float64DType,
    ]
    try:
        with torch.serialization.safe_globals(allowed):
            stored = torch.load(path, map_location="cpu", weights_only=True)["state_dict"]
        return {_rename(name): tensor for name, tensor in stored.items()}
    except _READ_ERRORS as error:
        raise _not_published(path) from error


def _rename(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


class PublishedNetwork(PathwayNetwork):
    """The pathway network, with what is known of the input that its authors gave it."""

    recognises_actions = False

    def as_model(self, name: str) -> Model:
        model = super().as_model(name)
        paper_input = ACTION_PAPER_INPUT if self.recognises_actions else {}
        return replace(model, frame_rate=FRAME_RATE, paper_input=paper_input)


def network_from(weights: dict[str, Tensor], path: Path) -> PublishedNetwork:
    """Build the network for the `read_weights` of the checkpoint at `path`."""
    backbone = backbone_weights(weights)
    n_pathways = len({name.split(".")[0] for name in backbone if name.startswith("path")})
    try:
        with seeded(0):
            network = PublishedNetwork(Architecture(n_pathways))
        network.load_state_dict(backbone)
    except (RuntimeError, InputError) as error:
        raise _not_published(path) from error
    # An action network has a linear classifier where CPC has its GRU.
    network.recognises_actions = "linear.weight" in weights
    return network


def _not_published(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged or is not one of the published checkpoints; load other weights "
        "in a function of your own, and name it as file.py:function."
    )
