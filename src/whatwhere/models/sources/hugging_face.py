"""Image and video networks of transformers, with the input that their processor makes."""

import copy
import inspect
from pathlib import Path
from typing import Any

import numpy as np
import torch

from whatwhere.models.model import Model
from whatwhere.models.provenance import held_in_memory
from whatwhere.models.sources.hub_client import reaching_hub

_CITATION = (
    "Wolf T et al. (2020). Transformers: state-of-the-art natural language processing. "
    "Proceedings of EMNLP 2020: System Demonstrations, 38-45."
)
_PROBE_SIDE = 256


def from_module(network: Any) -> Model | None:
    """None for a network whose processor is unknown, or does more than resize and normalise."""
    config = getattr(network, "config", None)
    if config is None:
        return None
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
    frames = getattr(vision, "num_frames", None) or getattr(vision, "frames_per_clip", None)
    processor = _processor(config, vision, is_video=bool(frames))
    declared = processor and _measure(processor, is_video=bool(frames))
    if not declared:
        return None
    built_for = getattr(vision, "image_size", None)
    if not config.name_or_path and built_for:
        declared["size"] = built_for if isinstance(built_for, int) else tuple(built_for)
    provenance = held_in_memory(network, "transformers")
    if config.name_or_path:
        is_folder = Path(config.name_or_path).is_dir()
        place = Path(config.name_or_path).name if is_folder else config.name_or_path
        loaded_revision = getattr(config, "_commit_hash", None)
        provenance += f", first loaded from {place}"
        provenance += f", revision {loaded_revision}" if loaded_revision else ""
    return Model(
        network,
        name=config.name_or_path or type(network).__name__,
        provenance=provenance,
        axes="TCHW" if frames else "CHW",
        frames=frames,
        channels=getattr(vision, "num_channels", 3),
        citation=_CITATION,
        **declared,
    )


def built_anew(network: Any) -> Any:
    """The same architecture, as the library initialises it."""
    return type(network)(copy.deepcopy(network.config))


def _processor(config: Any, vision: Any, *, is_video: bool) -> Any:
    """The one saved with the weights; for a network built from a configuration, its kind's default."""
    import transformers

    if config.name_or_path:
        loaders: list[Any] = [transformers.AutoImageProcessor, transformers.AutoVideoProcessor]
        for loader in loaders[: 1 + is_video]:
            try:
                with reaching_hub():
                    return loader.from_pretrained(config.name_or_path, trust_remote_code=False)
            except OSError, ValueError:
                continue
        return None
    tables: list[Any] = [transformers.IMAGE_PROCESSOR_MAPPING, transformers.VIDEO_PROCESSOR_MAPPING]
    kinds = [type(config), type(vision), *_whole_configurations(config)]
    for table in tables[: 1 + is_video]:
        for kind in kinds:
            if kind in table:
                found = table[kind]
                classes = found.values() if isinstance(found, dict) else [found]
                return next(filter(None, classes))()
    return None


def _whole_configurations(config: Any) -> list[type]:
    """For a vision tower alone, the configuration of the network that it is a tower of."""
    defined = vars(inspect.getmodule(type(config))).values()
    return [kind for kind in defined if type(config) in getattr(kind, "sub_configs", {}).values()]


def _measure(processor: Any, *, is_video: bool) -> dict[str, Any] | None:
    """Pass black, red, green and blue through `processor`.

    Its settings are not enough: some processors swap the channels, shift them or normalise twice.
    """
    colours = 255 * np.eye(4, 3, -1, dtype=np.uint8)
    outputs = []
    for colour in colours:
        image = np.tile(colour, (_PROBE_SIDE, _PROBE_SIDE, 1))
        made = processor([image] if is_video else image, return_tensors="pt")
        pixels = made.get("pixel_values", made.get("pixel_values_videos"))
        if pixels is None or pixels.ndim < 4 or pixels.shape[-3] != 3:
            return None
        outputs.append(pixels.flatten(0, -4)[0].double())
    height, width = outputs[0].shape[1:]
    black, *primaries = (output[:, height // 2, width // 2] for output in outputs)
    gains = torch.stack(primaries) - black
    for order, matrix in {"RGB": gains, "BGR": gains.flip(0)}.items():
        if torch.allclose(matrix, matrix.diag().diag(), atol=1e-4) and (matrix.diag() > 0).all():
            std = 1 / matrix.diag()
            return {
                "size": (height, width),
                "channel_order": order,
                "mean": (-black * std).round(decimals=6).tolist(),
                "std": std.round(decimals=6).tolist(),
            }
    return None
