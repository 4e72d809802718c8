"""The one reader of videos. Frames are found by decoding: headers and seeking cannot be trusted."""

import contextlib
import heapq
import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorTrc

from whatwhere._io import containers, levels
from whatwhere._io.pictures import MAX_PIXELS
from whatwhere._utils.arrays import Pixels
from whatwhere._utils.errors import InputError

SUFFIXES = (
    *(".mp4", ".avi", ".mov", ".mkv", ".webm", ".gif", ".m4v", ".mpg", ".mpeg", ".wmv", ".ogv"),
    *(".flv", ".3gp", ".asf", ".vob", ".ts", ".mts", ".m2ts"),
)
_LOSSLESS_CONTAINERS = (".mkv", ".avi", ".mov")
_DEEP_LAYOUTS = ("gray16", "rgb48", "rgba64", "gbrp16", "gbrap16")
"""Cameras put 10 to 14 bits in these, unscaled. Every other layout states its true depth."""
_REORDER_FRAMES = 8
_STAMP_ROUNDING = Fraction(1, 1000)
"""Matroska and others keep time in whole milliseconds."""
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""FFmpeg's usual decoders of these drop the transparency."""


@dataclass(frozen=True)
class Display:
    """What a player does to the stored frames, in this order."""

    pixel_aspect: float
    """A stored pixel's width over its height."""
    transposed: bool
    flipped_across: bool
    flipped_down: bool

    @property
    def mirrored(self) -> bool:
        return self.transposed ^ self.flipped_across ^ self.flipped_down

    @property
    def turned(self) -> bool:
        return self.transposed or self.flipped_down


@dataclass(frozen=True, eq=False)
class Frame:
    """A decoded frame. Calling it gives its pixels as a player shows them."""

    stored: av.VideoFrame
    display: Display
    seconds: float
    """How long it is shown."""
    white: float | None = None
    """Of 16-bit frames, if it is not 65,535."""

    @property
    def size(self) -> tuple[int, int]:
        """(width, height) as shown."""
        width = max(1, round(self.stored.width * self.display.pixel_aspect))
        height = self.stored.height
        return (height, width) if self.display.transposed else (width, height)

    @property
    def has_alpha(self) -> bool:
        layout = self.stored.format
        return layout.has_palette or any(component.is_alpha for component in layout.components)

    def picture(self) -> levels.Picture:
        """Not yet turned. 16-bit values are kept."""
        if self.stored.format.name.startswith(_DEEP_LAYOUTS):
            return levels.Picture(np.atleast_3d(self.stored.to_ndarray()))
        return levels.Picture(self.stored.to_ndarray(format="rgba"))

    def __call__(self, size: tuple[int, int] | None = None, *, nearest: bool = False) -> Pixels:
        """(height, width, 3), at `size` (width, height) if that is given."""
        width, height = size or self.size
        if self.display.transposed:
            width, height = height, width
        method = "POINT" if nearest else "AREA" if width < self.stored.width else "BILINEAR"
        source = self.stored
        if self.has_alpha or self.white:
            # Before resizing, which would blend in the colours of what cannot be seen.
            opaque = levels.to_pixels(self.picture(), self.white or 65535, "A video")
            source = av.VideoFrame.from_ndarray(opaque, format="rgb24")
        pixels = source.to_ndarray(format="rgb24", width=width, height=height, interpolation=method)
        if self.display.transposed:
            pixels = pixels.swapaxes(0, 1)
        if self.display.flipped_across:
            pixels = pixels[:, ::-1]
        if self.display.flipped_down:
            pixels = pixels[::-1]
        return np.ascontiguousarray(pixels, np.uint8)


@contextlib.contextmanager
def _video_stream(path: Path) -> Iterator[av.VideoStream]:
    try:
        # A playlist saved under a video's name must not reach the network.
        with (
            path.open("rb") as file,
            av.open(file, "r", options={"protocol_whitelist": "file"}) as container,
        ):
            cover = av.stream.Disposition.attached_pic
            streams = [each for each in container.streams.video if not each.disposition & cover]
            if not streams:
                raise InputError(f"{path} holds no video.")
            stream = streams[0]
            if stream.cctx is None:
                raise InputError(f"{path} cannot be read as a video: its codec is unknown.")
            if stream.cctx.width * stream.cctx.height > MAX_PIXELS:
                raise InputError(f"{path} has frames of over {MAX_PIXELS:,} pixels.")
            yield stream
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{path} cannot be read as a video: {error.strerror}.") from error


def _packets(stream: av.VideoStream) -> Iterator[av.Packet]:
    return stream.container.demux(stream)  # type: ignore[attr-defined]


def likely_frames(path: Path) -> int:
    """The packets, which are counted without decoding. Nearly always there is one for each frame."""
    with _video_stream(path) as stream:
        return sum(packet.size > 0 for packet in _packets(stream))


def frame_rate(path: Path) -> float:
    """Frames a second, on average."""
    with _video_stream(path) as stream:
        rate = stream.average_rate or stream.guessed_rate
        # FFmpeg gives any image file 25 frames a second.
        if not rate or path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{path} does not state its frame rate.")
        return float(rate)


def encoding(path: Path) -> levels.Encoding | None:
    """How a video of 16-bit samples stores them; None for any other."""
    if path.suffix.lower() not in _LOSSLESS_CONTAINERS:
        return None
    with _video_stream(path) as stream:
        is_deep = (stream.cctx.pix_fmt or "").startswith(_DEEP_LAYOUTS)
    return levels.Encoding("video", np.dtype(np.uint16)) if is_deep else None


def decode(path: Path, white: float | None = None) -> Iterator[Frame]:
    """Every frame, in the order shown. A file that is cut short or damaged is an error."""
    with _video_stream(path) as stream:
        if containers.is_cut_off(path, stream.container.format.name):
            raise InputError(
                f"{path} is cut off: it ends in the middle of its data. Copy it again."
            )
        display = None
        for stored, seconds in _timed(_stored_frames(path, stream), stream):
            display = display or _display(path, stream, stored)
            yield Frame(stored, display, seconds, white)


def _stored_frames(path: Path, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    decoder = _decoder(stream)
    n_frames = 0
    n_packets = 0
    last = None
    for packet in _packets(stream):
        n_packets += 1
        for last in decoder.decode(packet):
            if packet.is_corrupt or last.is_corrupt:
                raise InputError(f"{path} is damaged or cut off, at frame {n_frames:,}.")
            n_frames += 1
            yield last
    if last is None:
        raise InputError(f"{path} holds no frames.")
    # An MPEG stream states no length. If it was cut between packets, half a frame is the only sign.
    if stream.container.format.name.startswith("mpeg") and last.decode_error_flags:
        raise InputError(f"{path} is cut off, at frame {n_frames:,}. Copy it again.")
    # Headers are often a few frames out. One far out in both frames and time marks a cut file.
    stated_seconds = stream.frames / float(stream.average_rate or np.inf)
    if n_packets + 2 < 0.8 * stream.frames and (last.time or 0) < 0.8 * stated_seconds:
        raise InputError(f"{path} is cut off after {n_frames:,} of its {stream.frames:,} frames.")


def _decoder(stream: av.VideoStream) -> av.VideoStream | av.VideoCodecContext:
    tags = {name.lower(): value for name, value in stream.metadata.items()}
    if tags.get("alpha_mode") != "1" or stream.cctx.name not in _ALPHA_DECODERS:
        return stream
    decoder = av.CodecContext.create(_ALPHA_DECODERS[stream.cctx.name], "r")
    assert isinstance(decoder, av.VideoCodecContext)
    return decoder


def _timed(
    frames: Iterator[av.VideoFrame], stream: av.VideoStream
) -> Iterator[tuple[av.VideoFrame, float]]:
    """Each frame with the seconds that it is shown, which is until the next one's time stamp.

    Files with B-frames in AVI stamp their frames out of order, so stamps are sorted as they come.
    """
    usual = 1 / _fraction(stream.average_rate or stream.guessed_rate or 25)
    tick = _fraction(stream.time_base)
    waiting: deque[av.VideoFrame] = deque()
    stamps: list[Fraction] = []
    stamp = -usual
    for frame in itertools.chain(frames, [None]):
        if frame is not None:
            stamp = stamp + usual if frame.pts is None else frame.pts * tick
            heapq.heappush(stamps, stamp)
            waiting.append(frame)
        while len(waiting) > (0 if frame is None else _REORDER_FRAMES):
            shown = waiting.popleft()
            onset = heapq.heappop(stamps)
            seconds = stamps[0] - onset if stamps else _last_seconds(shown, onset, stream) or usual
            yield shown, float(usual if abs(seconds - usual) < _STAMP_ROUNDING else seconds)


def _last_seconds(frame: av.VideoFrame, onset: Fraction, stream: av.VideoStream) -> Fraction:
    """How long the last frame is shown, or 0 if the file does not tell."""
    tick = _fraction(stream.time_base)
    if not stream.container.format.name.startswith("mov") or not stream.duration:
        return (frame.duration or 0) * tick
    # MP4 stores durations in the order of decoding, so with B-frames the last may be another's.
    end = ((stream.start_time or 0) + stream.duration) * tick
    return max(end - onset, Fraction(0))


def _fraction(ratio: Any) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


def _display(path: Path, stream: av.VideoStream, first: av.VideoFrame) -> Display:
    if first.color_trc == ColorTrc.SMPTE2084:
        raise InputError(
            f"{path} is high dynamic range (PQ) video, whose brightness depends on the screen. "
            "Convert it to the standard range."
        )
    aspect = float(stream.sample_aspect_ratio or 1)
    matrix = first.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Display(aspect, transposed=False, flipped_across=False, flipped_down=False)
    # The stored point (x, y) is shown at (a x + c y, b x + d y), with y downward.
    (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    straight = abs(a) + abs(d)
    crossed = abs(b) + abs(c)
    if min(straight, crossed) > 0.02 * max(straight, crossed):
        raise InputError(
            f"{path} is to be shown turned by {first.rotation} degrees, which players do in "
            "different ways. Save it as it was shown."
        )
    if crossed > straight:
        return Display(aspect, transposed=True, flipped_across=c < 0, flipped_down=b < 0)
    return Display(aspect, transposed=False, flipped_across=a < 0, flipped_down=d < 0)
