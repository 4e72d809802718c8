"""From stored values to the 8-bit pixels on the screen: which value is white, and transparency."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image

from whatwhere._utils.arrays import Pixels
from whatwhere._utils.errors import InputError

BACKGROUND = (128, 128, 128, 255)
_OVERSHOOT = 0.2
"""How far past black or white, as a share of white, a value is clipped rather than refused."""
_ROUNDING = 0.5 / 255
_CAMERA_BITS = 14
"""The most bits that cameras store, unscaled, in a wider type."""
_BITS_OF_PROOF = 32
_HOW_TO_GIVE = "Give the stored value that is white, as in white=4095 (--white 4095) for 12 bits."


@dataclass(frozen=True)
class Encoding:
    """How a deep image, which is any that is not 8-bit, stores its values."""

    format: str
    dtype: np.dtype
    white: int | None = None
    """If the file states it."""
    significant_bits: int | None = None
    """PNG's sBIT. The standard has such values scaled up to 16 bits, but cameras often do not."""

    def __str__(self) -> str:
        kind = "float" if self.dtype.kind == "f" else "integer"
        return f"{8 * self.dtype.itemsize}-bit {kind}"


@dataclass(frozen=True, eq=False)
class Picture:
    """One frame, as it is stored."""

    values: np.ndarray
    """(height, width, n_channels): grey or RGB, and then perhaps alpha."""
    seconds: float | None = None
    """How long it is shown."""
    premultiplied: bool = False
    inverted: bool = False
    """0 is white."""
    orientation: int = 1
    """As in EXIF: 1 is upright."""

    @property
    def has_alpha(self) -> bool:
        return self.values.shape[-1] in (2, 4)

    @property
    def colour(self) -> np.ndarray:
        return self.values[..., :-1] if self.has_alpha else self.values

    def upright(self) -> Self:
        if self.orientation == 1:
            return self
        values = self.values
        if self.orientation in (5, 6, 7, 8):
            values = values.swapaxes(0, 1)
        if self.orientation in (2, 3, 6, 7):
            values = values[:, ::-1]
        if self.orientation in (3, 4, 7, 8):
            values = values[::-1]
        return replace(self, values=values, orientation=1)


def is_deep(dtype: np.dtype) -> bool:
    return dtype not in (np.uint8, np.bool_)


def measure_white(encoding: Encoding, pictures: Iterable[Picture], what: str) -> float:
    """Find the white of all `pictures` together, where only one value can be it; else ask."""
    if encoding.white:
        return encoding.white
    if encoding.dtype.kind == "f":
        return _white_of_floats(encoding, pictures, what)
    return _white_of_integers(encoding, pictures, what)


def _white_of_floats(encoding: Encoding, pictures: Iterable[Picture], what: str) -> float:
    ranges = np.array([(picture.colour.min(), picture.colour.max()) for picture in pictures])
    if not np.isfinite(ranges).all():
        raise InputError(f"There are NaN or infinite values in {what}; every pixel needs a number.")
    lowest = float(ranges.min())
    highest = float(ranges.max())
    found = f"The {encoding} values of {what} run from {lowest:g} to {highest:g}"
    if lowest < -_OVERSHOOT * highest - _ROUNDING:
        raise InputError(
            f"{found}, but black must be 0 and white above it. Give the images as they were "
            "shown, without normalisation: from 0 to 1, or as uint8."
        )
    if lowest < -_ROUNDING or highest > 1 + _ROUNDING:
        raise InputError(
            f"{found}, not from 0 to 1. Give the stored value that is white, as in white=255 "
            "(--white 255), or give uint8."
        )
    return 1.0


def _white_of_integers(encoding: Encoding, pictures: Iterable[Picture], what: str) -> float:
    largest = int(np.iinfo(encoding.dtype).max)
    stated_bits = encoding.significant_bits
    doubtful_bits = stated_bits or max(_CAMERA_BITS, largest.bit_length() - 2)
    levels = np.zeros(0, encoding.dtype)
    highest = 0
    for picture in pictures:
        highest = max(highest, int(picture.colour.max()))
        if highest.bit_length() > doubtful_bits:
            return largest
        if encoding.dtype == np.uint16:
            levels = np.union1d(levels, picture.colour)
    on_steps = _are_scaled_up(levels, stated_bits)
    by_chance = np.count_nonzero(levels) * (16 - (stated_bits or 8)) < _BITS_OF_PROOF
    if highest == 0 or (on_steps and not by_chance):
        return largest
    if stated_bits and not on_steps:
        return 2**stated_bits - 1
    raise InputError(
        f"The {encoding} values of {what} reach only {highest:,} of {largest:,}. The images may "
        f"be dark, or have fewer bits, and nothing says which. {_HOW_TO_GIVE}"
    )


def _are_scaled_up(levels: np.ndarray, stated_bits: int | None) -> bool:
    """Whether 16-bit `levels` all lie on the steps of the stated bits, or else of 8 bits."""
    if stated_bits is None:
        return not np.any(levels % 257)
    low = levels.astype(int) % 2 ** (16 - stated_bits)
    # The low bits are left 0, or repeat the high ones to within rounding.
    return not low.any() or bool(np.all(abs(low - (levels >> stated_bits)) <= 1))


def to_pixels(picture: Picture, white: float | None, what: object) -> Pixels:
    """(height, width, 3), upright, and mid-grey where transparent. Deep values need `white`."""
    picture = picture.upright()
    values = picture.values
    if values.dtype == np.bool_:
        values = values * np.uint8(255)
    elif values.dtype != np.uint8:
        assert white is not None
        values = _to_8_bits(picture, white, what)
    n_colours = picture.colour.shape[-1]
    if picture.inverted:
        values = np.dstack([255 - values[..., :n_colours], values[..., n_colours:]])
    if n_colours == 1:
        values = values[..., [0, 0, 0, 1] if picture.has_alpha else [0, 0, 0]]
    values = np.require(values, requirements=["C", "W"])
    if not picture.has_alpha:
        return values
    height, width = values.shape[:2]
    image = Image.frombytes("RGBa" if picture.premultiplied else "RGBA", (width, height), values)
    background = Image.new("RGBA", image.size, BACKGROUND)
    return np.array(Image.alpha_composite(background, image.convert("RGBA")).convert("RGB"))


def _to_8_bits(picture: Picture, white: float, what: object) -> Pixels:
    lowest = float(picture.colour.min())
    highest = float(picture.colour.max())
    if not -_OVERSHOOT * white <= lowest <= highest <= (1 + _OVERSHOOT) * white:
        raise InputError(
            f"{what} has values from {lowest:g} to {highest:g}, but black is 0 and white is "
            f"{white:g}. {_HOW_TO_GIVE}"
        )
    scales = np.full(picture.values.shape[-1], 255 / white)
    if picture.has_alpha:
        scales[-1] = 255 / _opaque(picture.values[..., -1], white)
    return np.rint(picture.values * scales).clip(0, 255).astype(np.uint8)


def _opaque(alpha: np.ndarray, white: float) -> float:
    """Alpha is on the scale of the colours or on that of its type: the smaller that holds it."""
    of_type = 1 if alpha.dtype.kind == "f" else int(np.iinfo(alpha.dtype).max)
    smaller, larger = sorted([white, of_type])
    return smaller if alpha.max() <= smaller else larger
