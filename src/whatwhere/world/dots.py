"""Random-dot clips, as in the motion probe of Bakhtiari et al. (2021)."""

import numpy as np

from whatwhere._utils.arrays import IntArray, Pixels

DIRECTIONS = ("right", "down", "left", "up")
SIZE, DOT, SPEED, DENSITY = 64, 2, 5, 0.025


def random_dots(
    direction: IntArray, coherence: float, n_frames: int, rng: np.random.Generator
) -> Pixels:
    """(n_clips, n_frames, SIZE, SIZE, 3): white dots, which wrap round at the edges.

    In each frame a fresh share `coherence` of the dots steps toward `direction`, an index into
    `DIRECTIONS`, and the rest step as far in random directions.
    """
    shape = (len(direction), n_frames, round(DENSITY * SIZE**2 / DOT**2))
    coherent = rng.random(shape).argsort(axis=-1) < round(coherence * shape[-1])
    angle = np.where(
        coherent, direction[:, None, None] * np.pi / 2, rng.uniform(0, 2 * np.pi, shape)
    )
    start = rng.integers(SIZE, size=(2, shape[0], 1, shape[2]))
    x, y = start + np.rint(SPEED * np.cumsum([np.cos(angle), np.sin(angle)], axis=2)).astype(int)
    frames = np.zeros((*shape[:2], SIZE, SIZE), np.uint8)
    clip, frame, _ = np.indices(shape, sparse=True)
    for down, across in np.ndindex(DOT, DOT):
        frames[clip, frame, (y + down) % SIZE, (x + across) % SIZE] = 255
    return np.broadcast_to(frames[..., None], (*frames.shape, 3))
