"""Stimuli as they are stored, and the reading of their frames."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from whatwhere.arrays import Pixels
from whatwhere.datasets import images, videos
from whatwhere.errors import InputError
from whatwhere.parallel import n_threads, spans, thread_map
from whatwhere.storage.hashing import digest, file_digest

MAX_FRAMES = 10_000
SUFFIXES = images.SUFFIXES + videos.SUFFIXES

T = TypeVar("T")
LazyFrame: TypeAlias = Callable[[], Pixels]


class Source(Protocol):
    """Where pixels come from."""

    def frames(self) -> Iterator[LazyFrame]:
        """Each frame in turn; calling one gives its (height, width, 3) pixels."""

    def fingerprint(self) -> str:
        """Changes whenever a pixel does."""


@dataclass(frozen=True)
class File:
    path: Path
    white: float | None = None

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in videos.SUFFIXES

    def frames(self) -> Iterator[LazyFrame]:
        if self.is_video:
            return (functools.partial(videos.to_pixels, f) for f in videos.decode(self.path))
        return iter([functools.partial(images.read_image, self.path)])

    def fingerprint(self) -> str:
        return digest(file_digest(self.path), self.white)

    def __str__(self) -> str:
        return str(self.path)


class DepthFile(File):
    def frames(self) -> Iterator[LazyFrame]:
        return iter([functools.partial(images.read_depth, self.path)])


@dataclass(frozen=True, eq=False)
class InMemory:
    clip: np.ndarray
    """(n_frames, height, width, 3); or without the last axis, for depth."""

    def frames(self) -> Iterator[LazyFrame]:
        return (functools.partial(np.array, frame) for frame in self.clip)

    def fingerprint(self) -> str:
        return digest(self.clip)

    def __str__(self) -> str:
        return "The clip"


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
    return [(int(p), "") if p.isdecimal() else (-1, p) for p in re.split(r"(\d+)", name.lower())]


def media_files(folder: Path, suffixes: Sequence[str] = SUFFIXES) -> list[Path]:
    """The files at any depth that have one of `suffixes`, hidden ones aside, in natural order."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(name)]
        found += [Path(parent, name) for name in names if not is_hidden(name)]
    found = [path for path in found if path.suffix.lower() in suffixes]
    return sorted(found, key=lambda path: (natural_key(str(path)), path))


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX", "~$"))


def as_stimuli(given: Any) -> list[Stimulus]:
    """From uint8 images (n, H, W, 3) or clips (n, T, H, W, 3), paths, or a folder."""
    if isinstance(given, str | os.PathLike):
        given = media_files(Path(given)) if Path(given).is_dir() else [given]
    stimuli = [_as_stimulus(item, str(index)) for index, item in enumerate(given)]
    if not stimuli:
        raise InputError("There are no stimuli; give images, clips, or their paths.")
    return stimuli


def _as_stimulus(item: Any, name: str) -> Stimulus:
    if isinstance(item, Stimulus):
        return item
    if isinstance(item, str | os.PathLike):
        if not Path(item).is_file():
            raise InputError(f"The stimulus {item} does not exist.")
        return Stimulus(Path(item).stem, File(Path(item)))
    pixels = np.asarray(item)
    if (
        pixels.dtype != np.uint8
        or pixels.ndim not in (3, 4)
        or pixels.shape[-1] != 3
        or not pixels.size
    ):
        raise InputError(
            "Stimuli must be uint8 images (n, H, W, 3) or clips (n, T, H, W, 3), but "
            f"stimulus {name} is {pixels.dtype} of shape {pixels.shape}."
        )
    return Stimulus(name, InMemory(pixels if pixels.ndim == 4 else pixels[None]))


def with_white(stimuli: Sequence[Stimulus], white: float | None) -> list[Stimulus]:
    """Settle which stored value is white in a set's deep or float images; None finds it out."""
    return [
        replace(stimulus, source=replace(stimulus.source, white=white))
        if white and isinstance(stimulus.source, File)
        else stimulus
        for stimulus in stimuli
    ]


def describe_stimuli(stimuli: Sequence[Stimulus]) -> list[str]:
    """Sentences that say what was understood of the stimuli."""
    return []


def _source(stimulus: Stimulus) -> Source:
    if stimulus.source is None:
        raise InputError(f"'{stimulus.name}' has no image or video: models need a stimuli/ folder.")
    return stimulus.source


def fingerprint(stimuli: Sequence[Stimulus]) -> str:
    sources = dict.fromkeys(source for s in stimuli for source in (s.source, s.depth))
    known = {source: source and source.fingerprint() for source in sources}
    return digest([(known[s.source], known[s.depth], s.start, s.stop) for s in stimuli])


def read_frames(
    stimuli: Sequence[Stimulus], n_frames: int | None, prepare: Callable[[Pixels], T]
) -> Iterator[list[T]]:
    """For each stimulus its frames, each through `prepare`: all, or `n_frames` evenly spaced."""

    def alone(stimulus: Stimulus) -> list[T]:
        return _Reader(_source(stimulus), prepare).read(stimulus, n_frames)

    for source, run in itertools.groupby(stimuli, lambda s: s.stop is not None and _source(s)):
        members = list(run)
        if source:
            reader = _Reader(source, prepare)
            yield from (reader.read(stimulus, n_frames) for stimulus in members)
        else:
            for part in spans(len(members), 4 * n_threads()):
                yield from thread_map(alone, members[part])


class _Reader:
    """Reads stretches of one source. It decodes only once if they come in order of their start."""

    def __init__(self, source: Source, prepare: Callable[[Pixels], Any]) -> None:
        self._source, self._prepare = source, prepare
        self._rewind()

    def _rewind(self) -> None:
        self._frames, self._position = self._source.frames(), 0
        self._held: dict[int, Any] = {}

    def read(self, stimulus: Stimulus, n_frames: int | None) -> list[Any]:
        if stimulus.stop is not None:
            return self._stretch(stimulus, stimulus.stop, n_frames)
        if isinstance(self._source, File) and self._source.is_video:
            # A guess at the length saves decoding twice. Decoding then has to bear it out.
            with contextlib.suppress(InputError):
                guess = videos.likely_frames(self._source.path)
                frames = self._stretch(stimulus, max(guess, 1), n_frames)
                if next(self._frames, None) is None:
                    return frames
            self._rewind()
        stop = sum(1 for _ in itertools.islice(self._source.frames(), MAX_FRAMES + 1))
        return self._stretch(stimulus, stop, n_frames)

    def _stretch(self, stimulus: Stimulus, stop: int, n_frames: int | None) -> list[Any]:
        start = stimulus.start
        if stop - start > MAX_FRAMES:
            raise InputError(
                f"{self._source} gives a stimulus of over {MAX_FRAMES:,} frames; "
                "cut it up with start_frame and stop_frame in trials.csv."
            )
        count = n_frames or stop - start
        wanted = [start + index * (stop - start) // count for index in range(count)]
        if any(index < self._position and index not in self._held for index in wanted):
            self._rewind()
        self._held = {index: frame for index, frame in self._held.items() if index >= start}
        # Blocks that overlap this one will want other frames of it, so a short block is kept whole.
        keep = set(wanted) if stimulus.stop is None or stop - start > 300 else range(start, stop)
        while self._position < stop:
            if (frame := next(self._frames, None)) is None:
                raise InputError(
                    f"{self._source} has {self._position:,} frames, but frames "
                    f"{start:,} to {stop:,} are asked for."
                )
            if self._position in keep:
                self._held[self._position] = self._prepare(frame())
            self._position += 1
        return [self._held[index] for index in wanted]
