"""The one reader of videos. Frames are found by decoding: headers and seeking cannot be trusted."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from whatwhere.arrays import Pixels
from whatwhere.datasets.images import MAX_PIXELS
from whatwhere.errors import InputError

SUFFIXES = (
    ".mp4",
    ".avi",
    ".mov",
    ".mkv",
    ".webm",
    ".gif",
    ".m4v",
    ".mpg",
    ".mpeg",
    ".wmv",
    ".ogv",
)


@contextlib.contextmanager
def _video_stream(path: Path) -> Iterator[av.VideoStream]:
    try:
        # A playlist saved under a video's name must not reach the network.
        with (
            path.open("rb") as file,
            av.open(
                file, "r", options={"protocol_whitelist": "file"}, metadata_errors="ignore"
            ) as container,
        ):
            if not container.streams.video:
                raise InputError(f"{path} holds no video.")
            stream = container.streams.video[0]
            if stream.codec_context is None:
                raise InputError(f"{path} cannot be read as a video: its codec is unknown.")
            if stream.width * stream.height > MAX_PIXELS:
                raise InputError(f"{path} has frames of over {MAX_PIXELS:,} pixels.")
            yield stream
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{path} cannot be read as a video: {error.strerror}.") from error


def decode(path: Path) -> Iterator[av.VideoFrame]:
    """Every frame, in the order shown. A file that is cut short or damaged is an error."""
    with _video_stream(path) as stream:
        count, n_packets, seconds = 0, 0, 0.0
        for packet in stream.container.demux(stream):  # type: ignore[attr-defined]
            n_packets += 1
            for frame in packet.decode():
                if packet.is_corrupt or frame.is_corrupt:
                    raise InputError(f"{path} is damaged or cut off, at frame {count:,}.")
                count, seconds = count + 1, frame.time or seconds
                yield frame
        if not count:
            raise InputError(f"{path} holds no frames.")
        # Headers are often a few frames out. One far out in both frames and time marks a cut file.
        rate = stream.average_rate or np.inf
        if n_packets + 2 < 0.8 * stream.frames and seconds < 0.8 * stream.frames / rate:
            raise InputError(f"{path} is cut off after {count:,} of its {stream.frames:,} frames.")


def frame_rate(path: Path) -> float:
    with _video_stream(path) as stream:
        if not (rate := stream.average_rate or stream.guessed_rate):
            raise InputError(f"{path} does not state its frame rate.")
        return float(rate)


def to_pixels(frame: av.VideoFrame, short_side: int | None = None) -> Pixels:
    """(height, width, 3), upright, and scaled to `short_side` if that is given."""
    scale = short_side / min(frame.width, frame.height) if short_side else 1
    pixels = frame.to_ndarray(
        format="rgb24",
        width=round(frame.width * scale),
        height=round(frame.height * scale),
        interpolation="AREA" if scale < 1 else "BILINEAR",
    )
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)), np.uint8)
