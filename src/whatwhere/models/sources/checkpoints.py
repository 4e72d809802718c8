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
from whatwhere.models.provenance import library, of_file
from whatwhere.models.sources import published
from whatwhere.models.sources.runs import ACTION_PAPER_INPUT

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
    network = published.network_from(weights, path)
    return replace(
        network.as_model(""),
        provenance=f"Bakhtiari et al.'s (2021) checkpoint {of_file(path)}",
    )


def published_pathways(name: str, seed: int, *, pretrained: bool = True) -> Model:
    if pretrained:
        return pathways_from_file(published.fetch(name))
    objective, _, n_pathways = name.partition("-")
    model = untrained_pathways(f"untrained-{n_pathways}", seed)
    paper_input = ACTION_PAPER_INPUT if objective == "action" else {}
    return replace(model, paper_input=paper_input, provenance=f"{name}, {library('whatwhere')}")


def untrained_pathways(name: str, seed: int) -> Model:
    """It sees the same frames as the published networks, whose control it is."""
    n_pathways = int(name.removeprefix("untrained-").removesuffix("p"))
    network = pathways.untrained(pathways.Architecture(n_pathways), seed)
    return replace(
        network.as_model(name),
        frame_rate=published.FRAME_RATE,
        provenance=f"the pathway network, untrained, from seed {seed}, {library('whatwhere')}",
    )


def simclr(_name: str, _seed: int, *, pretrained: bool = True) -> Model:
    from torchvision.models import resnet50

    network = resnet50()
    network.fc = nn.Identity()
    if pretrained:
        _load(network, SIMCLR, "simclr-resnet50.ckpt", "state_dict", "backbone.")
    provenance = f"Lightly's SimCLR ResNet-50 of 2023-06-22, {library('torchvision')}"
    return Model(network, name="simclr", citation=references.CHEN, provenance=provenance)


def slowfast(_name: str, _seed: int, *, pretrained: bool = True) -> Model:
    module = SlowFast()
    if pretrained:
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
        provenance=f"PyTorchVideo's SLOWFAST_8x8_R50, {library('whatwhere')}",
        untrained=lambda _seed: SlowFast(),
    )
