"""Drawing a network's first weights from a seed."""

import contextlib
from collections.abc import Iterator

import torch

from whatwhere._utils.arrays import generator


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Leaves the caller's own random numbers as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def twin_seed(seed: int) -> int:
    """PyTorch's seed for an untrained twin: not one that the user's own code is likely to have set."""
    return int(generator(seed, "untrained").integers(2**31))
