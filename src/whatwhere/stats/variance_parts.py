"""Intervals and tests from several parts of a variance, each estimated apart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

_BISECTIONS = 40
_SMALLEST_P = 1e-100


class Part(NamedTuple):
    """An estimate of a variance."""

    variance: float
    df: float


def satterthwaite(parts: Sequence[Part]) -> Part:
    """The sum of independent parts, with its approximate degrees of freedom."""
    variance = sum(part.variance for part in parts)
    uncertainty = sum(part.variance**2 / part.df for part in parts)
    return Part(variance, variance**2 / uncertainty if uncertainty else parts[-1].df)


def margin(parts: Sequence[Part], alpha: float = 0.05) -> float:
    """Half the width of Banerjee's (1961) interval, in which each part has its own t.

    It keeps its level whatever the true sizes of the parts. Satterthwaite's does not: a part of one
    or two degrees of freedom that happens to look small is then taken to be well known.
    """
    return float(np.sqrt(sum(part.variance * stdtrit(part.df, alpha / 2) ** 2 for part in parts)))


def two_sided_p(value: float, parts: Sequence[Part]) -> float:
    """The `alpha` at which the interval around `value` just reaches zero."""
    parts = [part for part in parts if part.variance > 0]
    if not parts:
        return float(value == 0)
    t = abs(value) / np.sqrt(sum(part.variance for part in parts))
    bounds = [float(2 * stdtr(part.df, -t)) for part in parts]
    low = min(bounds)
    high = max(bounds)
    if low == high:
        return low
    low = max(low, min(_SMALLEST_P, high))
    for _ in range(_BISECTIONS):
        middle = np.sqrt(low * high)
        if margin(parts, middle) < abs(value):
            high = middle
        else:
            low = middle
    return float(high)
