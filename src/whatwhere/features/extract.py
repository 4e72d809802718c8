"""A model's layers and their features."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.devices import choose_device
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.stimuli.collect import as_stimuli, fingerprint, with_white
from whatwhere.features.depth import Depth
from whatwhere.features.discovery import survey
from whatwhere.features.extractor import Extractor
from whatwhere.features.readout import describe_axes
from whatwhere.features.selection import matches, plain_submodules
from whatwhere.models.load import ModelLike, load_model


def extract(
    model: ModelLike,
    stimuli: Any,
    *,
    layers: Sequence[str] | None = None,
    readout: str = "full",
    white: float | None = None,
    depth_model: str | None = None,
    device: str | None = None,
    memory: str | int | None = None,
    seed: int = 0,
) -> dict[str, FloatArray]:
    """Each layer's features, as float32 ``(n_stimuli, *layer_shape)``.

    Large layers may come as maps of their files in the cache: read-only if they do not fit `memory`.

    Parameters
    ----------
    stimuli
        Images (n, H, W, 3), clips (n, T, H, W, 3), paths, a folder, or a data set.
    layers
        Names, patterns such as "layer4.*", or "default", "convs" or "all".
    readout
        "full" maps or tokens, "pooled" over them, or "cls" for the class token.
    white
        The stored value that is white, for deep or float images whose files do not say.
    depth_model
        For a GRNN on images without depth: a Hugging Face name or a local folder. By default
        MiDaS (Intel/dpt-large).
    """
    items = as_stimuli(stimuli.stimuli if isinstance(stimuli, Dataset) else stimuli)
    if white is not None or not isinstance(stimuli, Dataset):
        items = with_white(items, white)
    extractor = Extractor(
        load_model(model, seed=seed),
        layers=layers,
        readout=readout,
        device=device,
        budget=Budget(memory),
        depth=Depth(items, depth_model, device),
    )
    return extractor.arrays(items, fingerprint(items))


def layers(model: ModelLike, *, device: str | None = None) -> pd.DataFrame:
    """Every layer that can be read: its kind, shape, size, axes and pathway, and if it is a default."""
    loaded = load_model(model)
    found = survey(loaded, choose_device(device)).layers
    modules = plain_submodules(loaded.module)
    default = matches(loaded, found, "default")
    return pd.DataFrame(
        {
            "layer": name,
            "module": type(modules[layer.module]).__name__,
            "shape": layer.shape,
            "features": math.prod(layer.shape),
            "axes": describe_axes(loaded, layer),
            "pathway": loaded.pathway(name),
            "default": name in default,
        }
        for name, layer in found.items()
    )
