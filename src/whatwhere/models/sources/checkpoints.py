"""Baselines whose weights come as a file from their makers: SimCLR's ResNet-50, and SlowFast."""

import pickle
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from whatwhere._storage.download import download
from whatwhere._utils import references
from whatwhere._utils.errors import InputError, first_line
from whatwhere.models.model import Model
from whatwhere.models.networks.slowfast import FRAME_RATE, N_FAST_FRAMES, SlowFast
from whatwhere.models.sources import published

SIMCLR = (
    "https://lightly-ssl-checkpoints.s3.amazonaws.com/imagenet_resnet50_simclr_2023-06-22_09-11-13/"
    "pretrain/version_0/checkpoints/epoch%3D99-step%3D500400.ckpt"
)
SLOWFAST = "https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics/SLOWFAST_8x8_R50.pyth"


def _load(module: nn.Module, url: str, name: str, key: str, prefix: str = "") -> None:
    path = download(url, published.folder() / name)
    try:
        stored: Mapping[str, Tensor] = torch.load(path, map_location="cpu", weights_only=True)[key]
        module.load_state_dict(
            {n.removeprefix(prefix): t for n, t in stored.items() if n.startswith(prefix)}
        )
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError) as error:
        raise InputError(
            f"{path} does not hold the expected weights ({first_line(error)})."
        ) from error


def simclr() -> Model:
    from torchvision.models import resnet50

    network = resnet50()
    network.fc = nn.Identity()
    _load(network, SIMCLR, "simclr-resnet50.ckpt", "state_dict", "backbone.")
    return Model(network, name="simclr", citation=references.CHEN)


def slowfast() -> Model:
    module = SlowFast()
    _load(module.network, SLOWFAST, "slowfast-8x8-r50.pyth", "model_state")
    return Model(
        module,
        name="slowfast",
        frames=N_FAST_FRAMES,
        frame_rate=FRAME_RATE,
        size=256,
        mean=0.45,
        std=0.225,
        layers=["slow.*", "fast.*"],
        citation=references.FEICHTENHOFER,
        untrained=lambda _seed: SlowFast(),
    )
