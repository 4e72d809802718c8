"""The one reader of image files and depth maps."""

import contextlib
import itertools
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageFile

from whatwhere._io import levels, pictures, tiffs
from whatwhere._io.levels import Encoding, Picture
from whatwhere._utils.arrays import FloatArray, Pixels
from whatwhere._utils.errors import InputError, first_line

SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".tif", ".tiff"),
    *(".bmp", ".webp", ".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".pcx"),
)
_JPEG = b"\xff\xd8"
_PNG = b"\x89PNG"
_PNG_DEPTH_AT = 24
_UINT16 = np.dtype(np.uint16)
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, IndexError, struct.error, zlib.error)


@contextlib.contextmanager
def _reading(path: Path, kind: str = "an image") -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (*_DAMAGE, RuntimeError, av.FFmpegError, Image.DecompressionBombError) as error:
        unknown = isinstance(error, Image.UnidentifiedImageError | av.FFmpegError)
        cause = "it is damaged or of another kind" if unknown else first_line(error)
        raise InputError(f"{path} cannot be read as {kind}: {cause}.") from error


def _first_bytes(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        return file.read(32)


def encoding(path: Path) -> Encoding | None:
    """Read from the header how a deep image stores its values. None if its white is fixed."""
    with _reading(path):
        start = _first_bytes(path)
        if start.startswith(_JPEG):
            return None
        if start.startswith(_PNG) and start[_PNG_DEPTH_AT : _PNG_DEPTH_AT + 1] != bytes([16]):
            return None
        if start.startswith(tiffs.SIGNATURES):
            return tiffs.encoding(path)
        with Image.open(path) as image:
            if image.format == "PNG" and len(pictures.frame_numbers(image)) == 1:
                return Encoding("PNG", _UINT16, significant_bits=_significant_bits(path))
            if image.format == "PPM" and image.mode != "F":
                return Encoding("PPM", _UINT16) if _netpbm_white(image) == 65535 else None
            if image.mode.startswith(("I", "F")):
                dtype = np.asarray(Image.new(image.mode, (1, 1))).dtype.newbyteorder("=")
                return Encoding(str(image.format), dtype)
            return None


def _significant_bits(path: Path) -> int | None:
    """From a 16-bit PNG's sBIT chunk, which Pillow skips."""
    with path.open("rb") as file:
        file.seek(8)
        while True:
            length, kind = struct.unpack(">I4s", file.read(8))
            if kind == b"IDAT":
                return None
            if kind == b"sBIT":
                bits = file.read(1)[0]
                return bits if 0 < bits < 16 else None
            file.seek(length + 4, 1)


def _netpbm_white(image: ImageFile.ImageFile) -> int:
    """The header's maxval, which Pillow keeps only as an argument of its decoder."""
    arguments = image.tile[0].args
    if isinstance(arguments, tuple) and len(arguments) == 2:
        return int(arguments[1])
    return 65535 if image.mode.startswith("I") else 255


def read_pictures(path: Path) -> Iterator[Picture]:
    """Each frame that is shown, as it is stored."""
    with _reading(path):
        yield from _pictures(path)


def _pictures(path: Path) -> Iterator[Picture]:
    if _first_bytes(path).startswith(tiffs.SIGNATURES):
        yield from tiffs.read(path)
        return
    with Image.open(path) as image:
        pictures.require_usual_size(*image.size)
        deep = encoding(path) if image.format in ("PNG", "PPM") else None
        is_still = len(pictures.frame_numbers(image)) == 1
        if deep and deep.dtype == _UINT16 and is_still:
            values = pictures.decode_16_bits(path, deep.format.lower())
            yield Picture(values, orientation=pictures.orientation(image))
        else:
            yield from pictures.from_pillow(image)


def read_frames(path: Path, white: float | None = None) -> Iterator[tuple[Pixels, float | None]]:
    """Each frame's (height, width, 3) pixels, and the seconds that it is shown if those are known.

    Without `white`, that of a deep image is found from this file alone.
    """
    for picture in read_pictures(path):
        if white is None and levels.is_deep(picture.values.dtype):
            white = _white_alone(path)
        yield levels.to_pixels(picture, white, path), picture.seconds


def _white_alone(path: Path) -> float:
    deep = encoding(path)
    if deep is None:
        # A PGM that states its white, which Pillow has scaled to 16 bits.
        return 65535
    return levels.measure_white(believed([deep])[0], read_pictures(path), str(path))


def believed(encodings: list[Encoding]) -> list[Encoding]:
    """Drop the stated whites of a set in which they are only each image's brightest value."""
    stated = {encoding.white for encoding in encodings if encoding.white}
    if all(white >= 255 and (white + 1).bit_count() == 1 for white in stated):
        return encodings
    return [replace(encoding, white=None) for encoding in encodings]


def read_image(path: Path, white: float | None = None) -> Pixels:
    """(height, width, 3) of the first frame, upright. What is transparent shows mid-grey."""
    return next(read_frames(path, white))[0]


def read_depth(path: Path) -> FloatArray:
    """(height, width) in the file's unit, and 0 where unknown. An image of one channel, or .npy."""
    with _reading(path, "a depth map"):
        if path.suffix.lower() == ".npy":
            stored = np.load(path, allow_pickle=False).squeeze()
        else:
            stored = _only_channel(list(itertools.islice(_pictures(path), 2)))
        if stored.ndim != 2:
            raise ValueError(f"it has shape {stored.shape}, not one value a pixel")
    unknown = ~np.isfinite(stored) | (stored < 0)
    if stored.dtype.kind in "iu":
        unknown |= stored == 65535
    return np.where(unknown, 0, stored).astype(np.float32)


def _only_channel(frames: list[Picture]) -> np.ndarray:
    """(height, width) if the channels are alike, and 0 where transparent."""
    if len(frames) > 1:
        raise ValueError("it has several frames, not one")
    picture = frames[0].upright()
    colour = picture.colour
    if colour.shape[-1] > 1 and not (colour == colour[..., :1]).all():
        return colour
    if picture.has_alpha:
        return np.where(picture.values[..., -1] > 0, colour[..., 0], 0)
    return colour[..., 0]
