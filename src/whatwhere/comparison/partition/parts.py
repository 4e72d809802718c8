"""The parts of a partition, and how each follows from the R² of sets of models."""

import itertools
from collections.abc import Sequence

type Members = tuple[int, ...]
"""A set of models, by their rising numbers from 0."""

SHARED = "shared"
_UNIQUE = "unique to "


def subsets(members: Members) -> list[Members]:
    """List those that are not empty, the smaller ones first."""
    sizes = range(1, len(members) + 1)
    return [subset for size in sizes for subset in itertools.combinations(members, size)]


def without(members: Members, removed: Members) -> Members:
    return tuple(member for member in members if member not in removed)


def signs_of_fits(part: Members, n_models: int) -> dict[Members, int]:
    """Give the sign of each set's R² in the variance that exactly the models of `part` share.

    By inclusion and exclusion. For two models, the shared part is R²(a) + R²(b) - R²(a, b).
    """
    everyone = tuple(range(n_models))
    signs = {
        without(everyone, removed): (-1) ** (len(part) - len(removed) + 1)
        for removed in [(), *subsets(part)]
    }
    # No model explains nothing.
    signs.pop((), None)
    return signs


def part_name(part: Members, names: Sequence[str]) -> str:
    if len(part) == 1:
        return f"{_UNIQUE}{names[part[0]]}"
    if len(part) == len(names):
        return SHARED
    return f"{SHARED} by {names[part[0]]} and {names[part[1]]}"


def fit_name(members: Members, names: Sequence[str]) -> str:
    return " + ".join(names[member] for member in members)
