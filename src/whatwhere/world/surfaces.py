"""The shapes, as signed distance functions, and the patterns on them. All fit a unit ball."""

import math

from numba import njit

# Not the settings of `_kernels`: fastmath and inlining decide the last bit of every pixel.
compiled = njit(
    nogil=True, cache=True, fastmath=True, error_model="numpy", _nrt=False, forceinline=True
)

# In the order of `SHAPES` and of `TEXTURES`. The last of each needs no test.
_SPHERE, _CUBE, _CYLINDER, _CONE, _RING, _CROSS, _PYRAMID = range(7)
_PLAIN, _STRIPES, _CHECKS = range(3)


@compiled
def _box(x: float, y: float, z: float, half_x: float, half_y: float, half_z: float) -> float:
    return max(abs(x) - half_x, abs(y) - half_y, abs(z) - half_z)


@compiled
def distance(shape: int, x: float, y: float, z: float) -> float:
    """From a point to a shape: never more than the true distance, and zero on the surface."""
    from_axis = math.sqrt(x * x + z * z)
    if shape == _SPHERE:
        return math.sqrt(from_axis * from_axis + y * y) - 0.75
    if shape == _CUBE:
        return _box(x, y, z, 0.56, 0.56, 0.56)
    if shape == _CYLINDER:
        return max(from_axis - 0.48, abs(y) - 0.8)
    if shape == _CONE:
        return max(0.9 * from_axis - 0.436 * (y + 0.95), y - 0.6)
    if shape == _RING:
        return math.sqrt((math.sqrt(x * x + y * y) - 0.68) ** 2 + z * z) - 0.26
    if shape == _CROSS:
        return min(_box(x, y, z, 0.92, 0.24, 0.24), _box(x, y, z, 0.24, 0.92, 0.24))
    if shape == _PYRAMID:
        return max(0.87 * max(abs(x), abs(z)) - 0.493 * (y + 0.7), y - 0.4)
    # The dumbbell.
    to_weights = math.sqrt((abs(x) - 0.6) ** 2 + y * y + z * z) - 0.39
    to_bar = max(math.sqrt(y * y + z * z) - 0.14, abs(x) - 0.6)
    return min(to_weights, to_bar)


@compiled
def _wave(t: float) -> float:
    """Close to sin(2 pi t), and several times quicker."""
    t = t - math.floor(t) - 0.5
    return -16 * t * (0.5 - abs(t))


@compiled
def pattern(texture: int, x: float, y: float, z: float) -> float:
    """The object's brightness at a point, from 0.3 to 1, with soft edges."""
    if texture == _PLAIN:
        return 1.0
    if texture == _STRIPES:
        level = 2.5 * _wave(2.2 * (y + 0.3 * x))
    elif texture == _CHECKS:
        level = 8 * _wave(1.3 * x + 0.05) * _wave(1.3 * y + 0.05) * _wave(0.4 * z + 0.25)
    else:  # Spots.
        level = 2.5 * (0.7 - _wave(2.2 * x + 0.25) - _wave(2.2 * y + 0.25))
    return 0.65 + 0.35 * min(1.0, max(-1.0, level))


@compiled
def mottle(seed: float, x: float, y: float, z: float) -> float:
    """From -1 to 1: smooth blotches that do not repeat, so that no two places look alike."""
    first_phase = _wave(0.31 * x + 0.23 * y + 0.17 * z + seed)
    second_phase = _wave(-0.19 * x + 0.37 * y + 0.29 * z + 1.7 * seed)
    first = _wave(0.8 * x - 0.3 * y + 0.4 * z + 0.4 * second_phase)
    second = _wave(0.2 * x + 0.7 * y - 0.5 * z + 0.4 * first_phase)
    return 0.5 * (first + second)
