"""The shapes, as distances to their surface, and the patterns on them. All fit a unit ball."""

import math

from numba import njit

compiled = njit(
    nogil=True, cache=True, fastmath=True, error_model="numpy", _nrt=False, forceinline=True
)


@compiled
def _box(x: float, y: float, z: float, a: float, b: float, c: float) -> float:
    return max(abs(x) - a, abs(y) - b, abs(z) - c)


@compiled
def distance(shape: int, x: float, y: float, z: float) -> float:
    """Never more than the true distance, and zero on the surface. `shape` is as in `SHAPES`."""
    around = math.sqrt(x * x + z * z)
    if shape == 0:
        return math.sqrt(around * around + y * y) - 0.75
    if shape == 1:
        return _box(x, y, z, 0.56, 0.56, 0.56)
    if shape == 2:
        return max(around - 0.48, abs(y) - 0.8)
    if shape == 3:
        return max(0.9 * around - 0.436 * (y + 0.95), y - 0.6)
    if shape == 4:
        return math.sqrt((math.sqrt(x * x + y * y) - 0.68) ** 2 + z * z) - 0.26
    if shape == 5:
        return min(_box(x, y, z, 0.92, 0.24, 0.24), _box(x, y, z, 0.24, 0.92, 0.24))
    if shape == 6:
        return max(0.87 * max(abs(x), abs(z)) - 0.493 * (y + 0.7), y - 0.4)
    ends = math.sqrt((abs(x) - 0.6) ** 2 + y * y + z * z) - 0.39
    return min(ends, max(math.sqrt(y * y + z * z) - 0.14, abs(x) - 0.6))


@compiled
def _wave(t: float) -> float:
    """Close to sin(2 pi t), and several times quicker."""
    t = t - math.floor(t) - 0.5
    return -16 * t * (0.5 - abs(t))


@compiled
def pattern(texture: int, x: float, y: float, z: float) -> float:
    """Brightness from 0.3 to 1, with soft edges. `texture` is as in `TEXTURES`."""
    if texture == 0:
        return 1.0
    if texture == 1:
        level = 2.5 * _wave(2.2 * (y + 0.3 * x))
    elif texture == 2:
        level = 8 * _wave(1.3 * x + 0.05) * _wave(1.3 * y + 0.05) * _wave(0.4 * z + 0.25)
    else:
        level = 2.5 * (0.7 - _wave(2.2 * x + 0.25) - _wave(2.2 * y + 0.25))
    return 0.65 + 0.35 * min(1.0, max(-1.0, level))


@compiled
def mottle(seed: float, x: float, y: float, z: float) -> float:
    """From -1 to 1: smooth blotches that do not repeat, so that no two places look alike."""
    a = _wave(0.31 * x + 0.23 * y + 0.17 * z + seed)
    b = _wave(-0.19 * x + 0.37 * y + 0.29 * z + 1.7 * seed)
    return 0.5 * (
        _wave(0.8 * x - 0.3 * y + 0.4 * z + 0.4 * b) + _wave(0.2 * x + 0.7 * y - 0.5 * z + 0.4 * a)
    )
