"""Names for array types, and a seeded generator for each purpose."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whatwhere._utils.errors import InputError

# The names are for readers: NumPy's stubs lose track of precision through most operations.
FloatArray = NDArray[Any]
IntArray = NDArray[Any]
BoolArray = NDArray[np.bool_]
Pixels = NDArray[np.uint8]


def generator(seed: int, *purpose: object) -> np.random.Generator:
    """An independent stream, so that no draw depends on what else a command was asked to do."""
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    return np.random.default_rng([seed, *(zlib.crc32(str(part).encode()) for part in purpose)])


def aligned(n: int, dtype: type = np.float32) -> np.ndarray:
    """`n` zeros that start on a cache line."""
    padded: np.ndarray = np.zeros(n + 64, dtype)
    return padded[-padded.ctypes.data % 64 // padded.itemsize :][:n]
