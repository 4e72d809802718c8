"""Whether some stimuli's mean responses are noisier than others', for having fewer repeats."""

from collections.abc import Iterator

import numpy as np

from whatwhere._utils.errors import some
from whatwhere.datasets.dataset import Dataset, Recording
from whatwhere.stats.distance import CORRELATION, EUCLIDEAN
from whatwhere.stats.repeats import sum_by_stimulus

_MAX_UNITS = 64
_TOLERATED_SPREAD = {EUCLIDEAN: 0.01, CORRELATION: 0.25}
"""Noise adds to a Euclidean distance, but only scales a correlation."""
_EFFECT = {
    EUCLIDEAN: "makes the Euclidean distances of the rarer ones larger",
    CORRELATION: "makes the correlations of the rarer ones weaker",
}


def notes_on_unequal_repeats(dataset: Dataset, distance: str) -> Iterator[str]:
    """Warn if the number of repeats leaves a pattern in the matrices of this `distance`."""
    if distance not in _EFFECT:
        return
    unequal = [
        name
        for name, subject in dataset.subjects.items()
        if isinstance(subject, Recording)
        and _spread_of_noise(subject, len(dataset.stimuli)) > _TOLERATED_SPREAD[distance]
    ]
    if unequal:
        yield (
            f"In {some(unequal)}, stimuli differ in their number of repeats, and noise "
            f"{_EFFECT[distance]}. A model that sets those stimuli apart can score by that alone. "
            "The distance 'crossnobis' is free of it."
        )


def _spread_of_noise(recording: Recording, n_stimuli: int) -> float:
    """The coefficient of variation of 1 / repeats over stimuli. A trial of NaN is no repeat."""
    units = np.unique(np.concatenate(list(recording.areas.values())))
    sample = units[:: len(units) // _MAX_UNITS + 1]
    _, count = sum_by_stimulus(recording.responses[:, sample], recording.stimulus, n_stimuli)
    noise = (1 / np.ma.masked_equal(count, 0)).mean(axis=1).compressed()
    return float(noise.std() / noise.mean()) if noise.size else 0.0
