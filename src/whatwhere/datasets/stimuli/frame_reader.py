"""Reading the frames of many stimuli: files side by side, and the blocks of a movie in one pass."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from whatwhere._io import videos
from whatwhere._utils.arrays import FloatArray, Pixels
from whatwhere._utils.errors import InputError
from whatwhere._utils.parallel import n_threads, thread_map
from whatwhere.datasets.stimuli.sources import File, InMemory, LazyFrame, Source, Stimulus

MAX_FRAMES = 10_000
_FRAMES_AT_ONCE = 2_000
"""Clips are read side by side while they hold no more than this together."""
_SHORT_BLOCK = 300


@dataclass(frozen=True, eq=False)
class Clip[T]:
    frames: list[T]
    seconds: FloatArray | None
    """(n_frames,) how long each is shown, if that is known."""


def read_clips[T](
    stimuli: Sequence[Stimulus], n_frames: int | None, prepare: Callable[[Pixels], T]
) -> Iterator[Clip[T]]:
    """For each stimulus its frames, each through `prepare`: all, or `n_frames` evenly spaced."""

    def alone(stimulus: Stimulus) -> Clip[T]:
        return _Reader(_source(stimulus), prepare).read(stimulus, n_frames)

    def movie_of(stimulus: Stimulus) -> Source | None:
        return None if stimulus.stop is None else _source(stimulus)

    for movie, run in itertools.groupby(stimuli, movie_of):
        if movie is None:
            for group in _groups(run, n_frames):
                yield from thread_map(alone, group)
        else:
            reader = _Reader(movie, prepare)
            yield from (reader.read(block, n_frames) for block in run)


def read_frames[T](
    stimuli: Sequence[Stimulus], n_frames: int | None, prepare: Callable[[Pixels], T]
) -> Iterator[list[T]]:
    """`read_clips`, without the times."""
    return (clip.frames for clip in read_clips(stimuli, n_frames, prepare))


def _source(stimulus: Stimulus) -> Source:
    if stimulus.source is None:
        raise InputError(f"'{stimulus.name}' has no image or video: models need a stimuli/ folder.")
    return stimulus.source


def _groups(stimuli: Iterator[Stimulus], n_frames: int | None) -> Iterator[list[Stimulus]]:
    """Enough stimuli to keep the threads busy, but few if they are long."""
    most = 4 * n_threads()
    group: list[Stimulus] = []
    n_held = 0
    for stimulus in stimuli:
        group.append(stimulus)
        n_held += n_frames or _likely_length(_source(stimulus))
        if len(group) == most or n_held >= _FRAMES_AT_ONCE:
            yield group
            group = []
            n_held = 0
    if group:
        yield group


def _likely_length(source: Source) -> int:
    if isinstance(source, File) and source.is_video:
        return max(videos.likely_frames(source.path), 1)
    return len(source.clip) if isinstance(source, InMemory) else 1


class _Reader[T]:
    """Reads stretches of one source. It decodes only once if they come in order of their start."""

    def __init__(self, source: Source, prepare: Callable[[Pixels], T]) -> None:
        self._source = source
        self._prepare = prepare
        rate = getattr(source, "frame_rate", None)
        self._usual_seconds = 1 / rate if rate else None
        self._rewind()

    def _rewind(self) -> None:
        self._frames = self._source.frames()
        self._position = 0
        self._held: dict[int, tuple[T, float | None]] = {}

    def read(self, stimulus: Stimulus, n_frames: int | None) -> Clip[T]:
        if stimulus.stop is not None:
            return self._stretch(stimulus, stimulus.stop, n_frames)
        if n_frames is None:
            frames = itertools.islice(self._frames, stimulus.start, stimulus.start + MAX_FRAMES + 1)
            prepared = [self._prepared(frame) for frame in frames]
            self._require_length(len(prepared))
            return _clip(prepared)
        # A guess at the length saves decoding twice. Decoding then has to bear it out.
        with contextlib.suppress(InputError):
            clip = self._stretch(stimulus, _likely_length(self._source), n_frames)
            if next(self._frames, None) is None:
                return clip
        self._rewind()
        stop = sum(1 for _ in itertools.islice(self._source.frames(), MAX_FRAMES + 1))
        return self._stretch(stimulus, stop, n_frames)

    def _prepared(self, frame: LazyFrame) -> tuple[T, float | None]:
        return self._prepare(frame()), getattr(frame, "seconds", None) or self._usual_seconds

    def _require_length(self, n_frames: int) -> None:
        if n_frames > MAX_FRAMES:
            raise InputError(
                f"{self._source} gives a stimulus of over {MAX_FRAMES:,} frames; "
                "cut it up with start_frame and stop_frame in trials.csv."
            )
        if n_frames < 1:
            raise InputError(f"{self._source} gives a stimulus of no frames.")

    def _stretch(self, stimulus: Stimulus, stop: int, n_frames: int | None) -> Clip[T]:
        start = stimulus.start
        length = stop - start
        self._require_length(length)
        count = n_frames or length
        wanted = [start + index * length // count for index in range(count)]
        if any(index < self._position and index not in self._held for index in wanted):
            self._rewind()
        self._held = {index: frame for index, frame in self._held.items() if index >= start}
        # Blocks that overlap this one will want other frames of it, so a short block is kept whole.
        is_short_block = stimulus.stop is not None and length <= _SHORT_BLOCK
        keep = range(start, stop) if is_short_block else set(wanted)
        while self._position < stop:
            frame = next(self._frames, None)
            if frame is None:
                raise InputError(
                    f"{self._source} has {self._position:,} frames, but frames "
                    f"{start:,} to {stop:,} are asked for."
                )
            if self._position in keep:
                self._held[self._position] = self._prepared(frame)
            self._position += 1
        return _clip([self._held[index] for index in wanted])


def _clip[T](prepared: list[tuple[T, float | None]]) -> Clip[T]:
    """Frames that share a time stamp with the next have no duration."""
    frames = [frame for frame, _ in prepared]
    seconds = [seconds or 0.0 for _, seconds in prepared]
    return Clip(frames, np.array(seconds) if any(seconds) else None)
