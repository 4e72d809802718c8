"""What the training loop needs of its data."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from torch import Tensor

from whatwhere._utils.arrays import IntArray

type Batch = Mapping[str, Tensor]


class Data(Protocol):
    """A source of training and held-out batches."""

    @property
    def digest(self) -> str:
        """Differs if the data do, so that a run is never resumed on others."""

    @property
    def notes(self) -> Sequence[str]:
        """Shown at the start. The last, which counts what was used, is shown again at the end."""

    @property
    def classes(self) -> Sequence[str]:
        """The names of the labels, if there are any."""

    def batch(self, rng: np.random.Generator, size: int, share: slice, *, held_out: bool) -> Batch:
        """Make the `share` of a batch of `size`. The whole batch must depend on `rng` alone."""


def choose_distinct(rng: np.random.Generator, n_available: int, size: int) -> IntArray:
    """Draw `size` indices, repeating only if there are too few: a repeat is a false negative."""
    return np.resize(rng.choice(n_available, min(size, n_available), replace=False), size)
