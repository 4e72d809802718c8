"""What a network is shown of each stimulus."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere.datasets.stimuli.collect import Clip, Stimulus, read_clips
from whatwhere.features.depth import Depth
from whatwhere.features.windows import windows
from whatwhere.models.model import Model


@dataclass(frozen=True, eq=False)
class LazyPixels:
    """Inputs that are put together a slice at a time, so that a long clip is held only once."""

    frames: dict[int, Tensor]
    """(H, W, C) each, by number."""
    numbers: IntArray
    """The frames of each input: (n_inputs,) for an image model, or (n_inputs, T)."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, part: slice) -> Tensor:
        numbers = self.numbers[part]
        stacked = torch.stack([self.frames[number] for number in numbers.ravel().tolist()])
        return stacked.unflatten(0, numbers.shape)


@dataclass(frozen=True)
class Inputs:
    """The inputs that stand for one stimulus. Its features are the weighted mean of theirs."""

    pixels: Tensor | LazyPixels
    """(n_inputs, H, W, C) for an image model, or (n_inputs, T, H, W, C) for a video model."""
    weights: Tensor
    """(n_inputs,) each input's share of the time; they sum to 1."""


def inputs_of(model: Model, stimuli: Sequence[Stimulus], depth: Depth | None) -> Iterator[Inputs]:
    clips = read_clips(stimuli, _n_evenly_spaced(model), model.resize)
    for stimulus, clip in zip(stimuli, clips, strict=True):
        numbers, weights = _chosen_frames(model, clip)
        frames = {number: clip.frames[number] for number in numbers.ravel().tolist()}
        if depth:
            with_depth = depth.added(torch.stack(list(frames.values())), stimulus, model.depth)
            frames = dict(zip(frames, with_depth, strict=True))
        pixels = LazyPixels(frames, numbers)
        shares = torch.from_numpy(weights.astype(np.float32))
        yield Inputs(pixels[:] if len(pixels) == 1 else pixels, shares)


def _n_evenly_spaced(model: Model) -> int | None:
    """How many frames to read of a clip, if not all."""
    if model.frames:
        return model.frames if model.sampling == "even" else None
    return 1 if model.first_frame else None


def _chosen_frames(model: Model, clip: Clip[Tensor]) -> tuple[IntArray, FloatArray]:
    """The frame numbers of each input, and its weight."""
    n_frames = len(clip.frames)
    if n_frames == 1:
        return np.zeros((1, model.frames) if model.frames else 1, int), np.ones(1)
    seconds = None if model.sampling == "even" else clip.seconds
    if model.frames:
        return windows(n_frames, seconds, model.frames, model.frame_rate)
    if seconds is None:
        seconds = np.ones(n_frames)
    shown = np.flatnonzero(seconds)
    return shown, seconds[shown] / seconds.sum()
