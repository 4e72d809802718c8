"""A stimulus, and the places that its pixels come from."""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from whatwhere._io import images, levels, videos
from whatwhere._io.levels import Encoding, Picture
from whatwhere._storage.hashing import digest, file_digest
from whatwhere._utils.arrays import Pixels

type LazyFrame = Callable[[], Pixels]

_IMAGE_VERSION = 2
_VIDEO_VERSION = 3
"""Raise these when the same file comes to give other pixels or times."""


class Source(Protocol):
    """Where pixels come from.

    If it knows how long its frames are shown, it has a `frame_rate`, or each has its `seconds`.
    """

    def frames(self) -> Iterator[LazyFrame]:
        """Each frame in turn; calling one gives its (height, width, 3) pixels."""

    def fingerprint(self) -> str:
        """Changes whenever a pixel or a frame's time does."""


@dataclass(frozen=True, eq=False)
class TimedFrame:
    read: LazyFrame
    seconds: float | None

    def __call__(self) -> Pixels:
        return self.read()


@dataclass(frozen=True)
class File:
    path: Path
    white: float | None = None
    """Of a deep image or video; `with_white` sets it."""

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in videos.SUFFIXES

    def frames(self) -> Iterator[LazyFrame]:
        if self.is_video:
            return videos.decode(self.path, self.white)
        return (
            TimedFrame(functools.partial(np.asarray, pixels), seconds)
            for pixels, seconds in images.read_frames(self.path, self.white)
        )

    def encoding(self) -> Encoding | None:
        return videos.encoding(self.path) if self.is_video else images.encoding(self.path)

    def pictures(self) -> Iterator[Picture]:
        if self.is_video:
            return (frame.picture() for frame in videos.decode(self.path))
        return images.read_pictures(self.path)

    def fingerprint(self) -> str:
        version = _VIDEO_VERSION if self.is_video else _IMAGE_VERSION
        return digest(version, file_digest(self.path), self.white)

    def __str__(self) -> str:
        return str(self.path)


class DepthFile(File):
    def frames(self) -> Iterator[LazyFrame]:
        return iter([functools.partial(images.read_depth, self.path)])


@dataclass(frozen=True, eq=False)
class InMemory:
    clip: np.ndarray
    """(n_frames, height, width, n_channels), grey or RGB and perhaps alpha; 3 axes for depth."""
    white: float | None = None
    """Of values that are not 8-bit; `with_white` sets it."""
    seconds: tuple[float, ...] | None = None
    """How long each frame is shown."""

    def frames(self) -> Iterator[LazyFrame]:
        if self.clip.ndim == 3:
            return (functools.partial(np.array, depth) for depth in self.clip)
        white = self.white
        deep = self.encoding()
        if deep and white is None:
            white = levels.measure_white(deep, self.pictures(), "the stimulus")
        return (
            TimedFrame(functools.partial(levels.to_pixels, picture, white, self), picture.seconds)
            for picture in self.pictures()
        )

    def encoding(self) -> Encoding | None:
        dtype = self.clip.dtype.newbyteorder("=")
        return Encoding("array", dtype) if levels.is_deep(dtype) else None

    def pictures(self) -> Iterator[Picture]:
        # Read-only, so that whoever needs to write gets a copy and not the user's array.
        clip = np.broadcast_to(self.clip, self.clip.shape)
        return map(Picture, clip, self.seconds or [None] * len(clip), strict=True)

    def fingerprint(self) -> str:
        return digest(self.clip, self.white, self.seconds)

    def __str__(self) -> str:
        return "The clip" if len(self.clip) > 1 else "An image"


@dataclass(frozen=True)
class Stimulus:
    """An image, a clip, or the frames of a clip from `start` (from 0) up to but not `stop`."""

    name: str
    source: Source | None
    start: int = 0
    stop: int | None = None
    depth: Source | None = None
    """One frame, (height, width), in any unit; 0 is unknown."""

    @property
    def label(self) -> str:
        return self.name if self.stop is None else f"{self.name}[{self.start}:{self.stop}]"

    def sort_key(self) -> tuple[Any, ...]:
        return natural_key(self.name), self.name, self.start, self.stop or 0


def natural_key(name: str) -> list[tuple[int, str]]:
    """Puts img2 before img10."""
    parts = re.split(r"(\d+)", name.lower())
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in parts]
