"""Built-in networks whose weights come as a file from their makers, and their control."""

import pickle
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from whatwhere._storage.download import download
from whatwhere._utils import references
from whatwhere._utils.errors import InputError, first_line
from whatwhere.models.model import Model
from whatwhere.models.networks import pathways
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
        names = [name for name in stored if name.startswith(prefix)]
        module.load_state_dict({name.removeprefix(prefix): stored[name] for name in names})
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError) as error:
        raise InputError(
            f"{path} does not hold the expected weights ({first_line(error)})."
        ) from error


def pathways_from_file(path: Path) -> Model:
    """A checkpoint of Bakhtiari et al. (2021)."""
    weights = published.read_weights(path)
    return published.network_from(weights, path).as_model("")


def published_pathways(name: str, _seed: int) -> Model:
    return pathways_from_file(published.fetch(name))


def untrained_pathways(name: str, seed: int) -> Model:
    """It sees the same frames as the published networks, whose control it is."""
    n_pathways = int(name.removeprefix("untrained-").removesuffix("p"))
    network = pathways.untrained(pathways.Architecture(n_pathways), seed)
    return replace(network.as_model(name), frame_rate=published.FRAME_RATE)


def simclr(_name: str, _seed: int) -> Model:
    from torchvision.models import resnet50

    network = resnet50()
    network.fc = nn.Identity()
    _load(network, SIMCLR, "simclr-resnet50.ckpt", "state_dict", "backbone.")
    return Model(network, name="simclr", citation=references.CHEN)


def slowfast(_name: str, _seed: int) -> Model:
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
