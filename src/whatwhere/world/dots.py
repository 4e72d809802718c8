"""Random-dot clips, as in the motion probe of Bakhtiari et al. (2021)."""

import numpy as np

from whatwhere._utils.arrays import IntArray, Pixels

DIRECTIONS = ("right", "down", "left", "up")
SIZE = 64
"""The side of a frame, in pixels."""
DOT = 2
"""The side of a dot, in pixels."""
SPEED = 5
"""Pixels a frame."""
DENSITY = 0.025
"""The share of a frame that dots cover."""


def random_dots(
    direction: IntArray, coherence: float, n_frames: int, rng: np.random.Generator
) -> Pixels:
    """(n_clips, n_frames, SIZE, SIZE, 3): white dots, which wrap round at the edges.

    In each frame a fresh share `coherence` of the dots steps toward `direction` (n_clips,), an
    index into `DIRECTIONS`, and the rest step as far in random directions.
    """
    n_clips = len(direction)
    n_dots = round(DENSITY * SIZE**2 / DOT**2)
    shape = (n_clips, n_frames, n_dots)
    is_coherent = rng.random(shape).argsort(axis=-1) < round(coherence * n_dots)
    coherent_angle = direction[:, None, None] * np.pi / 2
    angle = np.where(is_coherent, coherent_angle, rng.uniform(0, 2 * np.pi, shape))
    start = rng.integers(SIZE, size=(2, n_clips, 1, n_dots))
    travelled = SPEED * np.cumsum([np.cos(angle), np.sin(angle)], axis=2)
    x, y = start + np.rint(travelled).astype(int)

    frames = np.zeros((n_clips, n_frames, SIZE, SIZE), np.uint8)
    clip, frame, _ = np.indices(shape, sparse=True)
    for down, across in np.ndindex(DOT, DOT):
        frames[clip, frame, (y + down) % SIZE, (x + across) % SIZE] = 255
    return np.broadcast_to(frames[..., None], (*frames.shape, 3))
