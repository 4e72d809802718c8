"""Which frames of a clip make the windows that a video model is shown."""

import math

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray


def windows(
    n_frames: int, seconds: FloatArray | None, length: int, frame_rate: float | None
) -> tuple[IntArray, FloatArray]:
    """Cover a clip with windows of `length` frames.

    Parameters
    ----------
    n_frames
        The clip's.
    seconds : (n_frames,)
        How long each frame is shown, if that is known.
    frame_rate
        The steps a second of a window. Without it or `seconds`, a step is a frame.

    Returns
    -------
    frames : (n_windows, length)
        Frame numbers, from 0. A window that occurs several times, in a held frame, is given once.
    weights : (n_windows,)
        They sum to 1.
    """
    if seconds is None:
        seconds = np.ones(n_frames)
        frame_rate = None
    steps = _at_rate(seconds, frame_rate) if frame_rate else _consecutive(seconds)
    if len(steps) < length:
        # Slowed to fill one window. Looping or padding it would add motion that was not shown.
        times = np.arange(length) * seconds.sum() / length
        return _on_show(seconds, times + 1e-9)[None], np.ones(1)
    n_windows = math.ceil(len(steps) / length)
    starts = np.linspace(0, len(steps) - length, n_windows).round().astype(int)
    frames, counts = np.unique(
        steps[starts[:, None] + np.arange(length)], axis=0, return_counts=True
    )
    return frames, counts / n_windows


def _on_show(seconds: FloatArray, times: FloatArray) -> IntArray:
    return np.searchsorted(np.cumsum(seconds)[:-1], times, side="right")


def _unheld_seconds(seconds: FloatArray) -> float:
    """How long a frame lasts when it is not held: the shortest time, a few glitches aside."""
    return float(np.quantile(seconds[seconds > 0], 0.1, method="lower"))


def _consecutive(seconds: FloatArray) -> IntArray:
    """Every frame in turn, and a held one as many times as it lasts."""
    repeats = np.ceil(seconds / _unheld_seconds(seconds) - 0.501).astype(int)
    return np.repeat(np.arange(len(seconds)), np.maximum(repeats, seconds > 0))


def _at_rate(seconds: FloatArray, frame_rate: float) -> IntArray:
    step = 1 / frame_rate
    # A little into each frame, so that rounded times, or 29.97 for 30, do not pick the one before.
    offset = 0.25 * min(step, _unheld_seconds(seconds))
    return _on_show(seconds, np.arange(offset, seconds.sum(), step))
