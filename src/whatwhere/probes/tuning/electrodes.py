"""Recording from the middle unit of each channel of a network."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from whatwhere._utils.arrays import FloatArray, Pixels
from whatwhere.datasets.stimuli.collect import as_stimuli
from whatwhere.features.extractor import Extractor
from whatwhere.features.forward import ForwardPasses
from whatwhere.features.readout import Readout, plan_readout
from whatwhere.probes.tuning.stimuli import Screen

_ROUNDING = 1e-5
"""A response below this share of a layer's largest activity is no response."""


@dataclass(frozen=True)
class _OnePosition(Readout):
    """Every channel at one place and time. `averaged` holds the axes of positions."""

    position: int = 0

    def __call__(self, values: Tensor) -> Tensor:
        return _by_position(values, self)[:, self.position]


def _by_position(values: Tensor, pooled: Readout) -> Tensor:
    """From a layer's (n, *shape) to (n, n_positions, n_channels)."""
    axes = [1 + axis for axis in pooled.averaged]
    values = values.reshape(len(values), *pooled.sizes)
    values = values.movedim(axes, list(range(1, len(axes) + 1)))
    n_positions = math.prod(pooled.sizes[axis] for axis in pooled.averaged)
    return values.reshape(len(values), n_positions, -1)


class Electrodes:
    """One in each channel of the extractor's layers, in the layers' order.

    A layer's middle is measured, as the position that a patch in the screen's middle drives most.
    That holds for maps and tokens alike, whatever their order.
    """

    def __init__(self, extractor: Extractor, screen: Screen, rng: np.random.Generator) -> None:
        self._extractor = extractor
        layers = extractor.layers
        whole = {name: plan_readout(extractor.model, layers[name], "full") for name in layers}
        mapping = np.concatenate([screen.grey(), screen.central_patches(rng)])
        self._readouts: dict[str, Readout] = {}
        floors = []
        for name, activity in self._activity(mapping, whole).items():
            pooled = plan_readout(extractor.model, layers[name], "pooled")
            activity = _by_position(activity, pooled)
            drive = (activity[1:] - activity[0]).abs().sum(dim=(0, 2))
            middle = int(drive.argmax())
            self._readouts[name] = _OnePosition(pooled.sizes, pooled.averaged, position=middle)
            floors += [_ROUNDING * float(activity.abs().max())] * activity.shape[2]
        self._floors = np.array(floors)
        self._baseline = self._at_electrodes(screen.grey())

    @property
    def n_channels(self) -> dict[str, int]:
        return {name: readout.shape[0] for name, readout in self._readouts.items()}

    def responses(self, clips: Pixels) -> FloatArray:
        """(n_clips, n_units) activity above that to grey; negative responses count as zero."""
        above_grey = self._at_electrodes(clips) - self._baseline
        return np.where(above_grey > self._floors, above_grey, 0.0)

    def _at_electrodes(self, clips: Pixels) -> FloatArray:
        activity = self._activity(clips, self._readouts)
        return torch.cat(list(activity.values()), dim=1).double().numpy()

    def _activity(self, clips: Pixels, readouts: dict[str, Readout]) -> dict[str, Tensor]:
        extractor = self._extractor
        passes = ForwardPasses(
            extractor.model, extractor.discovery, readouts, None, extractor.device, extractor.budget
        )
        batches = list(passes.batches(as_stimuli(clips)))
        return {name: torch.cat([batch[name] for batch in batches]) for name in readouts}
