"""Stimuli that are given in memory: NumPy arrays, PyTorch tensors and Pillow images."""

import sys
from typing import Any

import numpy as np
from PIL import Image

from whatwhere._io import pictures
from whatwhere._utils.errors import InputError
from whatwhere.datasets.stimuli.sources import InMemory

_CHANNEL_COUNTS = (1, 3, 4)
_NEEDED = "Stimuli must be images (n, H, W, 3) or clips (n, T, H, W, 3)"


def in_memory(item: Any, name: str) -> InMemory:
    """One image or clip."""
    if isinstance(item, Image.Image):
        return _from_pillow(item, name)
    try:
        values = _as_array(item)
    except (ValueError, TypeError) as error:
        raise InputError(f"{_NEEDED}, but the frames of stimulus {name} are not alike.") from error
    clip = None
    if values.size and values.dtype.kind in "buif":
        clip = _channels_last(values, _is_tensor(item))
    if clip is None:
        raise InputError(
            f"{_NEEDED}, but stimulus {name} is {values.dtype} of shape {values.shape}. Put the "
            "channels last (3 for RGB, 4 with alpha, 1 for grey), and a single image in a list."
        )
    return InMemory(clip)


def require_several(given: Any) -> None:
    """Refuse what may be one image, not a series of them."""
    if _is_tensor(given) and given.ndim == 3 and len(given) == 3:
        raise InputError(
            f"A tensor of shape {tuple(given.shape)} may be one RGB image or three grey ones. "
            "Give [tensor] for one, or list(tensor) for three."
        )


def _is_tensor(item: Any) -> bool:
    """Without importing PyTorch, which is slow and which reading a data set does not need."""
    return isinstance(item, getattr(sys.modules.get("torch"), "Tensor", ()))


def _as_array(item: Any) -> np.ndarray:
    if _is_tensor(item):
        tensor = item.float() if item.dtype == sys.modules["torch"].bfloat16 else item
        return tensor.numpy(force=True)
    if isinstance(item, list | tuple) and item:
        if isinstance(item[0], Image.Image):
            return np.stack([pictures.current_picture(frame).upright().values for frame in item])
        if _is_tensor(item[0]):
            return np.stack([_as_array(frame) for frame in item])
    return np.asarray(item)


def _channels_last(values: np.ndarray, is_tensor: bool) -> np.ndarray | None:
    """(n_frames, height, width, n_channels), or None if the axes can be read in two ways."""
    if values.ndim not in (2, 3, 4):
        return None
    if values.shape[-1] in _CHANNEL_COUNTS:
        # With two axes, this is a row of a single colour image.
        return None if values.ndim == 2 else values.reshape(-1, *values.shape[-3:])
    if values.shape[-1] == 2:
        return None
    if values.ndim == 2:
        return values[None, ..., None]
    if values.ndim == 3:
        if is_tensor and len(values) == 3:
            # PyTorch keeps an image's channels first.
            return np.moveaxis(values, 0, -1)[None]
        return None if len(values) in (3, 4) else values[..., None]
    channel_axes = [axis for axis in (0, 1) if values.shape[axis] in (1, 3)]
    return np.moveaxis(values, channel_axes[0], -1) if len(channel_axes) == 1 else None


def _from_pillow(image: Image.Image, name: str) -> InMemory:
    position = image.tell()
    try:
        frames = [frame.upright() for frame in pictures.from_pillow(image)]
        image.seek(position)
        # In an animation, frames without transparency have no alpha.
        has_alpha = any(frame.has_alpha for frame in frames)
        clip = np.stack(
            [
                np.insert(frame.values, 3, 255, axis=-1)
                if has_alpha and not frame.has_alpha
                else frame.values
                for frame in frames
            ]
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Stimulus {name} cannot be read as an image: {error}.") from error
    seconds = tuple(frame.seconds or 0.0 for frame in frames)
    return InMemory(clip, seconds=seconds if any(seconds) else None)
