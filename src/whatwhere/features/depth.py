"""Depth for plain images: the data set's own, or a depth model's. It is never made up."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest
from whatwhere._utils.devices import choose_device
from whatwhere._utils.errors import InputError, first_line
from whatwhere._utils.extras import import_extra
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.models.fingerprint import weights_digest
from whatwhere.models.seeding import seeded
from whatwhere.models.sources.hub_client import reaching_hub

DEFAULT_MODEL = "Intel/dpt-large"
NEAR = 1.0
FAR = 5.0
"""A depth model knows no scale or offset. Its nearest and farthest points are put at these."""


class Depth:
    """The data set's own maps, if every stimulus has one and no `model` is named."""

    def __init__(
        self,
        stimuli: Sequence[Stimulus],
        model: str | None,
        device: str | None,
        *,
        cache: Cache,
    ) -> None:
        self._cache = cache
        uses_maps = not model and all(stimulus.depth for stimulus in stimuli)
        self._name = None if uses_maps else str(model or DEFAULT_MODEL)
        self._device = device
        self.origin = "the data set's own maps" if self._name is None else Path(self._name).name

    @functools.cached_property
    def _estimator(self) -> tuple[Any, Any, str]:
        try:
            transformers = import_extra("transformers")
        except InputError as error:
            raise InputError(
                f"A GRNN needs depth: add a depth/ folder, or let a model estimate it. {error}"
            ) from None
        try:
            # MiDaS's file lacks a few unused weights. Drawn anew, they would miss the cache each time.
            with reaching_hub(), seeded(0):
                network = transformers.AutoModelForDepthEstimation.from_pretrained(
                    self._name, use_safetensors=True, trust_remote_code=False
                )
                processor = transformers.AutoImageProcessor.from_pretrained(
                    self._name, trust_remote_code=False
                )
        except (OSError, ValueError) as error:
            raise InputError(
                f"The depth model {self._name} could not be loaded ({first_line(error)}); name "
                "another, or add a depth/ folder."
            ) from error
        config = network.config
        if (
            config.model_type not in ("dpt", "depth_anything")
            or getattr(config, "depth_estimation_type", "") == "metric"
        ):
            raise InputError(
                f"{self._name} is not known to give inverse depth; use a DPT or a relative Depth "
                "Anything model."
            )
        return (
            network.to(choose_device(self._device)).eval(),
            processor,
            digest(weights_digest(network), processor.to_json_string()),
        )

    def digest(self, mapping: str) -> str:
        return digest(self._estimator[2], mapping, NEAR, FAR) if self._name else "maps"

    def added(self, frames: Tensor, stimulus: Stimulus, mapping: str) -> Tensor:
        """uint8 (n_frames, H, W, 3) to float (n_frames, H, W, 4)."""
        if self._name is None and stimulus.depth:
            if len(frames) > 1:
                raise InputError(
                    f"'{stimulus.name}' is a clip, which one depth map cannot serve; name a "
                    "depth model."
                )
            depth_map = torch.from_numpy(next(stimulus.depth.frames())())
            depth = functional.interpolate(
                depth_map[None, None], frames.shape[1:3], mode="nearest-exact"
            )[0]
        else:
            depth = torch.stack(
                [_as_depth(self._inverse_depth(frame), mapping) for frame in frames]
            )
        if not (depth > 0).flatten(1).any(dim=1).all():
            raise InputError(f"{self.origin} gave no usable depth for '{stimulus.name}'.")
        return torch.cat([frames, depth[..., None]], dim=-1)

    def _inverse_depth(self, frame: Tensor) -> Tensor:
        network, processor, identity = self._estimator

        @torch.no_grad()
        def estimate() -> dict[str, np.ndarray]:
            inputs = processor(
                images=frame.numpy(), input_data_format="channels_last", return_tensors="pt"
            )
            predicted = network(**inputs.to(network.device)).predicted_depth.float()
            resized = functional.interpolate(predicted[None], frame.shape[:2], mode="bilinear")
            return {"output": resized[0, 0].cpu().numpy()}

        key = digest("depth", identity, frame.numpy())
        return torch.tensor(self._cache.arrays(key, estimate)["output"])


def _as_depth(output: Tensor, mapping: str) -> Tensor:
    """A flat output gives no depth at all, rather than a wall."""
    if mapping == "subtract":
        return (output.max() - output) / 1000
    nearness = (output - output.min()) / (output.max() - output.min())
    return (1 / (1 / FAR + nearness * (1 / NEAR - 1 / FAR))).nan_to_num(0.0)
