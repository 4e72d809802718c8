"""Recognising a network without loading it, from the files and the code that would make it."""

import functools
import os
from pathlib import Path

from whatwhere._storage.hashing import digest, file_digest, file_stamp
from whatwhere.models import load
from whatwhere.models.model import Model
from whatwhere.models.networks.backbone import Backbone
from whatwhere.models.provenance import library
from whatwhere.models.sources import hub_client, runs

_PACKAGE = Path(__file__).parents[1]
_OUR_UNTRAINED = ("untrained-1p", "untrained-2p", "untrained-4p")


def written_identity(model: object) -> str | None:
    """Changes whenever the network would. None where only running its code could tell."""
    if not isinstance(model, str | os.PathLike) or load.is_function(model):
        return None
    is_built_in = isinstance(model, str) and load.is_built_in(model)
    content = _of_built_in(str(model)) if is_built_in else _of_path(load.model_file(str(model)))
    return content and digest(content, _our_code())


def architecture_identity(model: Model) -> str | None:
    """All but the weights of a backbone that was just loaded; None for any other network."""
    network = model.module
    if not (isinstance(network, Backbone) and type(network).__module__.startswith("whatwhere.")):
        return None
    kind = type(network).__qualname__
    return digest(kind, repr(network.architecture), model.preprocessing(), _our_code())


@functools.cache
def _our_code() -> str:
    """The files count as well as the version: an editable install changes under one version."""
    folders = [_PACKAGE / name for name in ("models", "features", "_kernels")]
    files = sorted(path for folder in folders for path in folder.rglob("*.py"))
    versions = [library(name) for name in ("whatwhere", "torch", "torchvision", "timm")]
    return digest(versions, [file_stamp(path) for path in files])


def _of_path(path: Path) -> str | None:
    weights = path / runs.WEIGHTS if path.is_dir() else path
    if not weights.is_file():
        return None
    # An older run keeps its frame rate in its settings alone.
    settings = [folder / runs.CONFIG for folder in weights.absolute().parents[:2]]
    files = [weights, *filter(Path.is_file, settings)]
    return digest(str(weights.absolute()), [file_digest(file) for file in files])


def _of_built_in(model: str) -> str | None:
    family, member = load.family_and_member(model)
    module = getattr(load.SOURCES[family], "__module__", None) or ""
    if not module.startswith("whatwhere."):
        return None
    content = None
    if family == load.UNTRAINED:
        content = written_identity(member)
    elif family in (*_OUR_UNTRAINED, "torchvision:"):
        content = "fixed by the libraries' versions"
    elif family == "timm:":
        content = _of_timm(member)
    elif family == load.HUGGING_FACE:
        content = _of_hub(member)
    return content and digest(family, member, content)


def _of_timm(name: str) -> str | None:
    import timm

    config = None if ":" in name else timm.get_pretrained_cfg(name)
    if config is None or not config.hf_hub_id or "@" in config.hf_hub_id:
        return None
    return hub_client.revision(config.hf_hub_id, "model.safetensors")


def _of_hub(name: str) -> str | None:
    folder = Path(name).expanduser()
    if folder.is_dir():
        files = sorted(filter(Path.is_file, folder.iterdir()))
        content: str | None = digest([file_stamp(file) for file in files])
    else:
        content = hub_client.revision(name)
    return content and digest(content, library("transformers"))
