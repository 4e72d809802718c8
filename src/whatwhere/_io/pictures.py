"""Decoding the frames of an image with Pillow, or with FFmpeg where Pillow would lose bits."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
from PIL import ExifTags, Image

from whatwhere._io.levels import Picture

MAX_PIXELS = 80_000_000
_ANIMATED_FORMATS = ("PNG", "WEBP", "AVIF", "GIF")
"""The further frames of other formats are previews (JPEG) or layers."""
_DELAY_OF_NONE = 0.1
"""Seconds for which browsers show a frame whose delay is 0."""


def require_usual_size(width: int, height: int) -> None:
    """Call this before anything is decoded."""
    if width * height > MAX_PIXELS:
        raise ValueError(f"it has over {MAX_PIXELS:,} pixels")


def frame_numbers(image: Image.Image) -> range:
    """The frames that are shown. An APNG may start with a poster, which is not."""
    if image.format not in (*_ANIMATED_FORMATS, "TIFF"):
        return range(1)
    return range(int(image.info.get("default_image", 0)), getattr(image, "n_frames", 1))


def from_pillow(image: Image.Image) -> Iterator[Picture]:
    require_usual_size(*image.size)
    numbers = frame_numbers(image)
    if len(numbers) == 1 and not numbers.start:
        yield current_picture(image)
        return
    for number in numbers:
        image.seek(number)
        picture = current_picture(image)
        milliseconds = image.info.get("duration")
        seconds = None if milliseconds is None else milliseconds / 1000 or _DELAY_OF_NONE
        yield replace(picture, seconds=seconds)


def current_picture(image: Image.Image) -> Picture:
    """The frame that `image` is at."""
    # Pillow turns a TIFF while it loads it, and then drops the orientation.
    image.load()
    if image.mode.startswith(("I", "F")):
        values = np.array(image)[..., None]
    else:
        mode = "RGBA" if image.has_transparency_data else "RGB"
        values = np.array(image if image.mode == mode else image.convert(mode))
    return Picture(values, orientation=orientation(image))


def orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def decode_16_bits(path: Path, codec: str) -> np.ndarray:
    """(height, width, n_channels), as stored. Pillow keeps only 8 bits of each colour."""
    decoder = av.CodecContext.create(codec, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    frames = decoder.decode(av.Packet(path.read_bytes())) or decoder.decode(None)
    if not frames or not frames[0].format.name.startswith(("gray16", "ya16", "rgb48", "rgba64")):
        raise ValueError("its samples are laid out in an unknown way")
    frame = frames[0]
    samples = np.frombuffer(frame.planes[0], ">u2" if frame.format.is_big_endian else "<u2")
    n_channels = len(frame.format.components)
    rows = samples.reshape(frame.height, -1)[:, : frame.width * n_channels]
    return rows.reshape(frame.height, frame.width, n_channels).astype(np.uint16)
